// A backward pass on the host, and how to run it on either executor.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <vector>

#include <sparse_conv/forward/layer.hpp>

namespace kernels::support {

struct row_pairs {
  int in_rows = 0, taps = 1;
  std::vector<std::int32_t> neighbors = {};
  bool symmetric = false;
  coordinates coords = {};  ///< of a symmetric map, for halos

  [[nodiscard]] int out_rows() const { return static_cast<int>(std::ssize(neighbors) / taps); }
};

inline row_pairs submanifold_pairs(const coordinates& coords, int kernel = 3) {
  return {static_cast<int>(row_count(coords)), kernel * kernel * kernel,
          map_of<cpu_reference>(coords, {kernel, kernel, kernel}).neighbors, true, coords};
}

/// A submanifold, strided, transposed or inverse map, on voxels of which some repeat.
inline row_pairs random_pairs(random_source& random, int rows) {
  const int size = 2 + static_cast<int>(std::cbrt(rows));
  const coordinates coords = voxels_in_grid(random, rows, size);
  if (random.chance(0.3)) return submanifold_pairs(coords, random.one_of({1, 3, 3, 5}));
  const conv_window window = random_window(random);
  const auto sites = strided_map_of<cpu_reference>(
      coords, {.batches = 2, .grid = {size, size, size}, .window = window, .out_capacity = 2 * rows});
  if (random.chance(0.6)) return {rows, taps_of(window), sites.neighbors};
  return {sites.produced.count, taps_of(window), transposed_map<cpu_reference>(sites.neighbors, rows, taps_of(window))};
}

/// Arrays are packed. A gradient that is not empty beforehand is accumulated.
template <class T, class W = T>
struct backward_problem {
  row_pairs map;
  int in_channels = 1, out_channels = 1;
  std::vector<T> input = {}, weight = {}, d_output = {}, d_input = {};
  std::vector<W> d_weight = {}, d_bias = {};
  bool allow_tf32 = false;
  int padding = 0, misalign = 0;
  planning plan = planning::sorted;
  std::optional<int> in_count = {}, out_count = {};
  sparse_conv_path weight_path = sparse_conv_path::automatic;
  bool room_for_copies = true;
  int groups = 0;  ///< unless it is 0, the call is the grouped one
};

/// Scaled so that the gradients are at most about 1.
template <class T, class W = T>
backward_problem<T, W> random_backward(random_source& random, const row_pairs& map, int in_channels, int out_channels) {
  const double slope = 1 / std::sqrt(map.out_rows() + 1.0);
  return {.map = map,
          .in_channels = in_channels,
          .out_channels = out_channels,
          .input = random.normal<T>(std::int64_t{map.in_rows} * in_channels),
          .weight = random.normal<T>(std::int64_t{out_channels} * map.taps * in_channels,
                                     1 / slope / std::sqrt(map.taps * out_channels + 1.0)),
          .d_output = random.normal<T>(std::int64_t{map.out_rows()} * out_channels, slope)};
}

struct gradients {
  std::vector<double> d_input, d_weight, d_bias;
};

template <class Executor, class T, class W = T>
class loaded_backward {
 public:
  harness<Executor> on;
  sparse_conv_kernel launched;
  sparse_conv_path weight_path = sparse_conv_path::automatic;
  sparse_conv_backward_args<T, W> args;

  explicit loaded_backward(const backward_problem<T, W>& host)
      : padding_(host.padding),
        groups_(host.groups),
        room_for_copies_(host.room_for_copies),
        used_rows_(host.in_count.value_or(host.map.in_rows)) {
    const row_pairs& map = host.map;
    const auto upload = [&](const auto& values) { return on.input(values, host.misalign); };
    const auto target = [&]<class E>(const std::vector<E>& earlier, std::int64_t size) {
      return earlier.empty() ? on.template output<E>(size, host.misalign) : upload(earlier);
    };
    d_input_ = target(padded(host.d_input, host.in_channels, padding_), map.in_rows * (host.in_channels + padding_));
    d_weight_ =
        target(host.d_weight, std::int64_t{host.out_channels} * map.taps * host.in_channels / std::max(groups_, 1));
    d_bias_ = target(host.d_bias, host.out_channels);
    const std::int32_t* in_count = on.count(host.in_count);
    args = sparse_conv_backward_args<T, W>{.in_rows = map.in_rows,
                                           .out_rows = map.out_rows(),
                                           .in_channels = host.in_channels,
                                           .out_channels = host.out_channels,
                                           .taps = map.taps,
                                           .input = upload(padded(host.input, host.in_channels, padding_)),
                                           .weight = upload(host.weight),
                                           .d_output = upload(padded(host.d_output, host.out_channels, padding_)),
                                           .neighbors = upload(map.neighbors),
                                           .d_input = d_input_,
                                           .d_weight = d_weight_,
                                           .d_bias = d_bias_,
                                           .symmetric = map.symmetric,
                                           .allow_tf32 = host.allow_tf32,
                                           .accumulate = !host.d_weight.empty(),
                                           .accumulate_input = !host.d_input.empty(),
                                           .input_stride = host.in_channels + padding_,
                                           .d_output_stride = host.out_channels + padding_,
                                           .d_input_stride = host.in_channels + padding_,
                                           .in_count = in_count,
                                           .out_count = map.symmetric ? in_count : on.count(host.out_count),
                                           .launched = &launched,
                                           .force_weight_path = host.weight_path,
                                           .launched_weight_path = &weight_path};
    if (host.plan != planning::none) build_plans(host.plan, map.coords);
  }
  loaded_backward(const loaded_backward&) = delete;
  loaded_backward& operator=(const loaded_backward&) = delete;

  [[nodiscard]] gradients result() const {
    return {doubles(written_part(unpadded(d_input_.read(), args.in_channels, padding_), used_rows_ * args.in_channels)),
            doubles(d_weight_.read()), doubles(d_bias_.read())};
  }

  gradients run() {
    if (groups_ != 0) {
      on.run(grouped_conv_backward_args<T, W>{.layer = args, .groups = groups_});
    } else {
      on.finish(kernels::run(executor_for(on, args, room_for_copies_), args));
    }
    if (is_gpu<Executor> && args.force_weight_path != sparse_conv_path::automatic && args.d_weight != nullptr) {
      REQUIRE(weight_path == args.force_weight_path);
    }
    return result();
  }

 private:
  void build_plans(planning kind, const coordinates& coords) {
    const auto build = [&](sparse_conv_plan& plan, integer rows, const std::int32_t* count, const std::int32_t* map) {
      build_plan(on, {.rows = rows, .taps = args.taps, .neighbors = map, .plan = &plan, .row_count = count}, kind,
                 coords);
      return &plan;
    };
    args.plan = build(plan_, args.out_rows, args.out_count, args.neighbors);
    if (args.symmetric) return;
    const auto transposed = on.template output<std::int32_t>(args.in_rows * args.taps);
    on.run(transpose_map_args{.in_rows = args.in_rows,
                              .out_rows = args.out_rows,
                              .taps = args.taps,
                              .neighbors = args.neighbors,
                              .transposed = transposed,
                              .in_count = args.in_count,
                              .out_count = args.out_count});
    args.transposed_plan = build(transposed_plan_, args.in_rows, args.in_count, transposed);
  }

  int padding_, groups_;
  bool room_for_copies_;
  std::int64_t used_rows_;
  sparse_conv_plan plan_, transposed_plan_;
  array<Executor, T> d_input_;
  array<Executor, W> d_weight_, d_bias_;
};

template <class Executor, class T, class W>
gradients gradients_of(const backward_problem<T, W>& host) {
  return loaded_backward<Executor, T, W>(host).run();
}

template <class T, class W = T>
void require_same_gradients(const gradients& actual, const gradients& expected, bool tf32 = false) {
  const auto require = [&]<class E>(const char* name, E, const std::vector<double> gradients::* part, bool cut) {
    INFO(name);
    require_matches<E>(actual.*part, expected.*part, cut && sizeof(T) == 4);
  };
  require("d_input", T{}, &gradients::d_input, tf32);
  require("d_weight", W{}, &gradients::d_weight, tf32);
  require("d_bias", W{}, &gradients::d_bias, false);
}

/// The weight gradient's paths that this executor, build and GPU must have for the problem.
template <class Executor, class T, class W>
std::vector<sparse_conv_path> weight_paths_for(const backward_problem<T, W>& host) {
  if constexpr (!is_gpu<Executor>) return {sparse_conv_path::automatic};
  require_gpu();
  const bool mma = must_have_mma<T>(host);
  std::vector paths = {sparse_conv_path::simt};
  if (mma) paths.push_back(sparse_conv_path::mma);
  if (mma && this_gpu().has_wgmma && host.room_for_copies) paths.push_back(sparse_conv_path::wgmma);
  if (mma && sizeof(T) == 2 && std::max(host.in_channels, host.out_channels) <= 32) {
    paths.push_back(sparse_conv_path::narrow);
    if (host.plan == planning::with_halos && host.room_for_copies) paths.push_back(sparse_conv_path::halo_mma);
  }
  return paths;
}

template <class Executor, class T, class W>
void require_gradients_on_every_path(backward_problem<T, W> host, const gradients& expected) {
  for (const sparse_conv_path path : weight_paths_for<Executor>(host)) {
    CAPTURE(to_string(path), host.map.in_rows, host.map.out_rows(), host.map.taps, host.in_channels, host.out_channels);
    host.weight_path = path;
    require_same_gradients<T, W>(gradients_of<Executor>(host), expected, host.allow_tf32);
  }
}

template <class T, class W>
void require_gpu_gradients_match(const backward_problem<T, W>& host) {
  require_gpu();
  require_gradients_on_every_path<compiled_gpu>(host, gradients_of<cpu_reference>(host));
}

}  // namespace kernels::support
