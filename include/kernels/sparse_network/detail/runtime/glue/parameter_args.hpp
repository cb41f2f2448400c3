// The calls that move parameters between the caller's memory and a pass's, many to a launch. They are glue, as
// args.hpp describes it. The caller's side is `theirs`, which holds compute_t<T> if it is `wide`, and else T.
#pragma once

#include <cstdint>

#include <kernels/sparse_conv/detail/fold/channel_affine.hpp>
#include <kernels/sparse_network/detail/runtime/glue/args.hpp>

namespace kernels::detail::sparse_network {

template <class T>
KERNELS_HOST_DEVICE compute_t<T> read_parameter(const void* data, bool wide, std::int64_t index) {
  return wide ? static_cast<const compute_t<T>*>(data)[index] : to_compute(static_cast<const T*>(data)[index]);
}

enum class move_kind : std::uint8_t {
  weight,  ///< ours, of T, = theirs
  vector,  ///< ours = theirs, or `number` if that is null. Here and below, ours is of compute_t<T>
  store,   ///< theirs = ours, or 0 if that is null
  add,     ///< theirs += ours
  blend,   ///< theirs += number * (ours - theirs)
};

/// Ours is [outs, taps, pitch], with zeros after each tap's inputs. A vector has one output and one tap.
struct parameter_move {
  void *theirs = nullptr, *ours = nullptr;
  void* transposed = nullptr;          ///< optional, for a weight: [pitch, taps, outs]
  const std::int32_t* rows = nullptr;  ///< optional [1]: nothing moves if it is under `least_rows`
  double number = 0;
  std::int32_t outs = 1, taps = 1, ins = 0, pitch = 0, group_outs = 1;
  std::uint32_t out_step = 0, tap_step = 0, in_step = 1;  ///< of theirs, within a group
  std::uint16_t reversed_y = 1, reversed_z = 1;           ///< the kernel's sizes, if their taps run along x first
  move_kind kind = move_kind::vector;
  std::uint8_t least_rows = 0;
  bool wide = true;
  bool mirrored = false;         ///< the taps of `transposed` are reversed
  std::int32_t first_block = 0;  ///< for the kernel

  [[nodiscard]] KERNELS_HOST_DEVICE int their_tap(int tap) const {
    const int plane = reversed_y * reversed_z;
    return plane == 1 ? tap : (tap % reversed_z * reversed_y + tap % plane / reversed_z) * (taps / plane) + tap / plane;
  }

  /// Whether their outputs lie side by side, and their inputs do not.
  [[nodiscard]] KERNELS_HOST_DEVICE bool runs_along_outs() const { return out_step == 1 && in_step > 1; }

  /// `tap` is theirs.
  [[nodiscard]] KERNELS_HOST_DEVICE std::int64_t their_row(int out, int tap) const {
    const int first = group_outs == outs ? 0 : out / group_outs * group_outs;  // most layers need no division
    return std::int64_t{first} * taps * ins + std::int64_t{out - first} * out_step + std::int64_t{tap} * tap_step;
  }
  [[nodiscard]] KERNELS_HOST_DEVICE std::int64_t our_row(int out, int tap) const {
    return (std::int64_t{out} * taps + tap) * pitch;
  }
  [[nodiscard]] KERNELS_HOST_DEVICE std::int64_t transposed_row(int in, int tap) const {
    return (std::int64_t{in} * taps + (mirrored ? taps - 1 - tap : tap)) * outs;
  }

  /// Moves one element, of any kind but `weight`.
  template <class T>
  KERNELS_HOST_DEVICE void apply(int out, int tap, int in) const {
    using wide_type = compute_t<T>;
    if (rows != nullptr && *rows < least_rows) return;
    const std::int64_t there = their_row(out, their_tap(tap)) + std::int64_t{in} * in_step,
                       here = our_row(out, tap) + in;
    auto* own = static_cast<wide_type*>(ours);
    if (kind == move_kind::vector) {
      own[here] = theirs != nullptr ? read_parameter<T>(theirs, wide, there) : static_cast<wide_type>(number);
      return;
    }
    wide_type value = own != nullptr ? own[here] : 0;
    if (kind != move_kind::store) {
      const double old = read_parameter<T>(theirs, wide, there);
      value = static_cast<wide_type>(old + (kind == move_kind::add ? value : number * (value - old)));
    }
    if (wide) {
      static_cast<wide_type*>(theirs)[there] = value;
    } else {
      static_cast<T*>(theirs)[there] = round_to<T>(value);
    }
  }
};

/// No two of the moves write the same array.
template <class T>
struct move_args {
  using is_glue = void;
  const parameter_move* moves = nullptr;  ///< on the host
  std::int64_t count = 0;
  const std::int32_t* skip = nullptr;  ///< optional [1]: if it is not 0, nothing moves
};

struct their_vector {
  const void* data = nullptr;
  bool wide = true;
};

/// Applies one more affine layer, or a BatchNorm with fixed statistics, to an epilogue's scale and shift.
struct parameter_fold {
  void *scale = nullptr, *shift = nullptr;                       ///< of compute_t<T>
  their_vector gamma = {}, beta = {}, mean = {}, variance = {};  ///< all but the first are optional
  double eps = 0;
  std::int32_t channels = 0;

  template <class T>
  KERNELS_HOST_DEVICE void apply(int channel) const {
    const auto read = [&](const their_vector& from) -> double {
      return from.data != nullptr ? read_parameter<T>(from.data, from.wide, channel) : 0;
    };
    compute_t<T>& own_scale = static_cast<compute_t<T>*>(scale)[channel];
    compute_t<T>& own_shift = static_cast<compute_t<T>*>(shift)[channel];
    sparse_conv::channel_affine folded = {own_scale, own_shift};
    if (mean.data != nullptr) folded.normalise(read(mean), read(variance), eps);
    folded.multiply_and_add(read(gamma), read(beta));
    own_scale = static_cast<compute_t<T>>(folded.scale);
    own_shift = static_cast<compute_t<T>>(folded.shift);
  }
};

template <class T>
struct fold_args {
  using is_glue = void;
  const parameter_fold* folds = nullptr;  ///< on the host
  std::int64_t count = 0;
};

}  // namespace kernels::detail::sparse_network
