// Arrays with a value per channel. Their type is known only at run time, so that both types share the kernels.
#pragma once

#include <type_traits>

#include <kernels/detail/device/activation.cuh>
#include <kernels/detail/device/pack.cuh>
#include <kernels/sparse_norm/detail/row_walk.cuh>

namespace kernels::detail::sparse_norm {

/// Of T or of compute_t<T>.
template <class T>
class channel_values {
 public:
  using value = compute_t<T>;

  channel_values() = default;

  /// Only an array that was not const may be written.
  template <class W>
  KERNELS_HOST_DEVICE explicit channel_values(const W* data)
      : data_(const_cast<W*>(data)), wide_(std::is_same_v<format_t<W>, value>) {}

  [[nodiscard]] KERNELS_HOST_DEVICE bool exists() const { return data_ != nullptr; }

  KERNELS_DEVICE value get(int channel) const {
    return is_wide() ? as<value>()[channel] : to_compute(as<T>()[channel]);
  }

  KERNELS_DEVICE void set(int channel, double result) const {
    if (is_wide()) {
      as<value>()[channel] = static_cast<value>(result);
    } else {
      as<T>()[channel] = round_to<T>(static_cast<value>(result));
    }
  }

  /// A thread's run, with zeros past the last channel; or `absent` throughout, if there is no array.
  KERNELS_DEVICE void load(const place<T>& own, value (&values)[vector_elements<T>], value absent = 0) const {
    if (!exists()) {
#pragma unroll
      for (value& each : values) each = absent;
    } else if (is_wide()) {
      load_as<value>(own, values);
    } else {
      load_as<T>(own, values);
    }
  }

  [[nodiscard]] KERNELS_DEVICE bool has_wide_vectors(const place<T>& own) const {
    return exists() && is_wide() && own.count >= n && is_aligned(data_, vector_bytes);
  }

  /// `load`, if it has_wide_vectors.
  KERNELS_DEVICE void load_wide_vectors(const place<T>& own, value (&values)[vector_elements<T>]) const {
    const auto run = load_aligned<n>(as<value>() + own.channel);
#pragma unroll
    for (int i = 0; i < n; ++i) values[i] = run.get(i);
  }

 private:
  static constexpr int n = vector_elements<T>;

  [[nodiscard]] KERNELS_DEVICE bool is_wide() const { return std::is_same_v<T, value> || wide_; }

  template <class W>
  KERNELS_DEVICE W* as() const {
    return static_cast<W*>(data_);
  }

  template <class W>
  KERNELS_DEVICE void load_as(const place<T>& own, value (&values)[n]) const {
    const auto run = load_channels<n>(as<W>(), own.channel, own.channel + own.count);
#pragma unroll
    for (int i = 0; i < n; ++i) values[i] = to_compute(run.get(i));
  }

  void* data_ = nullptr;
  bool wide_ = false;
};

/// The arguments of channel_values::load.
template <class T>
struct channel_load {
  channel_values<T> array;
  compute_t<T> (&values)[vector_elements<T>];
  compute_t<T> absent = 0;
};

/// Each `load` branches, and so waits for its values. The usual arrays share one branch, and one wait.
template <class T, int Count>
KERNELS_DEVICE void load_together(const place<T>& own, const channel_load<T> (&loads)[Count]) {
  bool usual = true;
#pragma unroll
  for (const auto& each : loads) usual = usual && each.array.has_wide_vectors(own);
  if (usual) {
#pragma unroll
    for (const auto& each : loads) each.array.load_wide_vectors(own, each.values);
  } else {
#pragma unroll
    for (const auto& each : loads) each.array.load(own, each.values, each.absent);
  }
}

/// What every norm's kernels are given.
template <class T>
struct norm_problem {
  tiling tiles;
  counted_rows rows;
  channel_values<T> gamma, beta;
  activation kind;
  compute_t<T> leaky_slope;

  template <class Args>
  norm_problem(const Args& args, const tiling& tiled)
      : tiles(tiled),
        rows{args.rows, args.row_count},
        gamma(args.gamma),
        beta(args.beta),
        kind(args.activation),
        leaky_slope(static_cast<compute_t<T>>(args.leaky_slope)) {}
};

}  // namespace kernels::detail::sparse_norm
