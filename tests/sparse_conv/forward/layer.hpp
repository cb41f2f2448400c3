// A convolution on the host, and how to run it on either executor.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <vector>

#include <neighbor_map/maps.hpp>
#include <support/compare.hpp>

namespace kernels::support {

enum class planning { none, sorted, unsorted, with_halos };

/// Builds a plan in the harness's memory. Halos are right with any coordinates, so without `coords` it makes some up.
template <class Executor>
void build_plan(harness<Executor>& on, sparse_conv_plan_args args, planning kind, coordinates coords = {}) {
  args.sort_rows = kind != planning::unsorted;
  args.halos = kind == planning::with_halos;
  for (auto row = static_cast<std::int32_t>(row_count(coords)); args.halos && row < args.rows; ++row)
    coords.insert(coords.end(), {row % 3, -row / 64, row / 8 % 8, row % 8});
  if (args.halos) args.coords = on.input(coords);
  args.storage = on.storage(args);
  on.run(args);
}

/// Arrays are packed here, and spread out to their strides when the layer runs. An empty one is absent.
template <class T>
struct layer {
  int in_rows = 0, in_channels = 1, out_channels = 1, taps = 1;
  std::vector<std::int32_t> neighbors = {};
  std::vector<T> input = {}, weight = {}, bias = {}, residual = {};
  std::vector<compute_t<T>> scale = {}, shift = {};
  kernels::activation activation = activation::none;
  bool allow_tf32 = false;
  int padding = 0;   ///< elements between rows
  int misalign = 0;  ///< elements past a 256-byte boundary
  planning plan = planning::sorted;
  sparse_conv_kernel force = {};
  bool room_for_copies = true;
  int groups = 0;           ///< unless it is 0, the call is the grouped one
  coordinates coords = {};  ///< for halos

  [[nodiscard]] std::int64_t out_rows() const { return std::ssize(neighbors) / taps; }
};

/// Without room for copies, the workspace is the least that the call takes, which it names when it is given none.
template <class Executor, class Args>
Executor executor_for(harness<Executor>& on, const Args& args, [[maybe_unused]] bool room_for_copies) {
  if constexpr (is_gpu<Executor>) {
    if (room_for_copies) return on.executor(args);
    std::string message;
    kernels_launched_by([&] { message = kernels::run(make_executor<Executor>(buffer{}), args).message(); });
    const std::string lead = "bytes needed: ";
    const std::size_t place = message.find(lead);
    return make_executor<Executor>(
        on.bytes(place == std::string::npos ? 0 : std::stoul(message.substr(place + lead.size()))));
  } else {
    return on.executor(args);
  }
}

/// A layer's arrays in an executor's memory.
template <class Executor, class T>
class loaded_layer {
 public:
  harness<Executor> on;
  sparse_conv_kernel launched;
  sparse_conv_forward_args<T> args;

  explicit loaded_layer(const layer<T>& host)
      : padding_(host.padding), groups_(host.groups), room_for_copies_(host.room_for_copies) {
    const std::int64_t rows = host.out_rows();
    const auto upload = [&](const auto& values) { return on.input(values, host.misalign); };
    output_ = on.template output<T>(rows * (host.out_channels + padding_), host.misalign);
    args = sparse_conv_forward_args<T>{.in_rows = host.in_rows,
                                       .out_rows = rows,
                                       .in_channels = host.in_channels,
                                       .out_channels = host.out_channels,
                                       .taps = host.taps,
                                       .input = upload(padded(host.input, host.in_channels, padding_)),
                                       .weight = upload(host.weight),
                                       .bias = upload(host.bias),
                                       .neighbors = upload(host.neighbors),
                                       .output = output_,
                                       .allow_tf32 = host.allow_tf32,
                                       .input_stride = padding_ == 0 ? 0 : host.in_channels + padding_,
                                       .output_stride = padding_ == 0 ? 0 : host.out_channels + padding_,
                                       .scale = upload(host.scale),
                                       .shift = upload(host.shift),
                                       .residual = upload(padded(host.residual, host.out_channels, padding_)),
                                       .residual_stride = padding_ == 0 ? 0 : host.out_channels + padding_,
                                       .activation = host.activation,
                                       .leaky_slope = 0.25,
                                       .force = host.force,
                                       .launched = &launched};
    if (host.plan == planning::none) return;
    build_plan(on, {.rows = rows, .taps = host.taps, .neighbors = args.neighbors, .plan = &plan_}, host.plan,
               host.coords);
    args.plan = &plan_;
  }
  loaded_layer(const loaded_layer&) = delete;
  loaded_layer& operator=(const loaded_layer&) = delete;

  [[nodiscard]] std::vector<T> output() const { return unpadded(output_.read(), args.out_channels, padding_); }

  std::vector<T> run() {
    if (groups_ != 0) {
      on.run(grouped_conv_forward_args<T>{.layer = args, .groups = groups_});
    } else {
      on.finish(kernels::run(executor_for(on, args, room_for_copies_), args));
    }
    if (is_gpu<Executor> && args.force.path != sparse_conv_path::automatic) REQUIRE(launched.path == args.force.path);
    if (is_gpu<Executor> && args.force.split_k != 0) REQUIRE(launched.split_k == args.force.split_k);
    return output();
  }

 private:
  int padding_, groups_;
  bool room_for_copies_;
  sparse_conv_plan plan_;
  array<Executor, T> output_;
};

template <class Executor, class T>
std::vector<double> output_of(const layer<T>& host) {
  return doubles(loaded_layer<Executor, T>(host).run());
}

/// Not a geometric map: rows of any density, some with no taps, and entries that are out of range.
inline std::vector<std::int32_t> random_map(random_source& random, int out_rows, int in_rows, int taps) {
  const double density = random.one_of({0.002, 0.1, 0.4, 1.0});
  std::vector<std::int32_t> neighbors(static_cast<std::size_t>(out_rows) * taps);
  for (std::int32_t& entry : neighbors) {
    entry = random.chance(density) ? random.between(0, in_rows - 1) : no_neighbor;
    if (random.chance(0.001)) entry = random.one_of({in_rows, -2, INT32_MAX, INT32_MIN});
  }
  return neighbors;
}

/// Random features, weights and bias over a map, scaled so that the outputs are about 1.
template <class T>
layer<T> random_layer(random_source& random, const std::vector<std::int32_t>& neighbors, int in_rows, int taps,
                      int in_channels, int out_channels) {
  const std::int64_t products = std::int64_t{taps} * in_channels;
  return {.in_rows = in_rows,
          .in_channels = in_channels,
          .out_channels = out_channels,
          .taps = taps,
          .neighbors = neighbors,
          .input = random.normal<T>(std::int64_t{in_rows} * in_channels),
          .weight = random.normal<T>(out_channels * products, 1 / std::sqrt(static_cast<double>(products) + 1)),
          .bias = random.normal<T>(out_channels)};
}

template <class T>
layer<T> random_layer(random_source& random, const coordinates& coords, int in_channels, int out_channels,
                      int kernel = 3) {
  auto host = random_layer<T>(random, map_of<cpu_reference>(coords, {kernel, kernel, kernel}).neighbors,
                              static_cast<int>(row_count(coords)), kernel * kernel * kernel, in_channels, out_channels);
  host.coords = coords;
  return host;
}

template <class T>
void add_epilogue(random_source& random, layer<T>& host, activation kind) {
  host.scale = random.normal<compute_t<T>>(host.out_channels, 0.5);
  host.shift = random.normal<compute_t<T>>(host.out_channels);
  host.residual = random.normal<T>(host.out_rows() * host.out_channels);
  host.activation = kind;
}

/// For outputs of about 1: one step of the output's format, plus what the sums in float (or TF32) lose.
template <class T>
void require_matches(const std::vector<double>& actual, const std::vector<double>& expected, bool tf32 = false) {
  constexpr double sum_error = sizeof(T) == 8 ? 1e-13 : sizeof(T) == 4 ? 2e-5 : 1e-4;
  require_close(actual, expected, epsilon<T>, tf32 && sizeof(T) == 4 ? 8e-3 : sum_error);
}

/// Of a layer or a backward pass. Without copies, full float has the tensor cores only if its rows are aligned; these
/// tests do not ask for them there.
template <class T, class Problem>
bool must_have_mma(const Problem& host) {
  return this_gpu().has_mma && host.in_channels > 0 && sizeof(T) < 8 &&
         (sizeof(T) == 2 || host.allow_tf32 || host.room_for_copies);
}

/// The paths that this executor, build and GPU must have for the layer. The docs' rules are restated here, so that a
/// path that the library wrongly gives up fails a test.
template <class Executor, class T>
std::vector<sparse_conv_path> paths_for(const layer<T>& host) {
  std::vector<sparse_conv_path> paths = {sparse_conv_path::automatic};
  if constexpr (is_gpu<Executor>) {
    require_gpu();
    const bool mma = must_have_mma<T>(host);
    const int depth = std::max(static_cast<int>(std::bit_ceil(static_cast<unsigned>(host.in_channels))), 4);
    const int weights_of_16_outputs = host.taps * (16 * depth * 2 + (depth <= 8 ? 32 : 0));
    if (mma && this_gpu().has_wgmma && host.room_for_copies) paths.push_back(sparse_conv_path::wgmma);
    if (mma) paths.push_back(sparse_conv_path::mma);
    if (mma && sizeof(T) == 2 && depth <= 32 && weights_of_16_outputs <= this_gpu().shared_bytes &&
        host.force.split_k <= 1) {
      paths.push_back(sparse_conv_path::narrow);
    }
    if (mma && sizeof(T) == 2 && host.plan == planning::with_halos && host.room_for_copies && host.force.split_k <= 1) {
      if (this_gpu().has_wgmma && host.out_channels <= 96) paths.push_back(sparse_conv_path::halo_wgmma);
      if (host.out_channels <= 32) paths.push_back(sparse_conv_path::halo_mma);
    }
    paths.push_back(sparse_conv_path::simt);
  }
  return paths;
}

template <class T>
std::vector<sparse_conv_path> halo_paths_for(const layer<T>& host) {
  std::vector<sparse_conv_path> paths = paths_for<compiled_gpu>(host);
  std::erase_if(paths,
                [](auto path) { return path != sparse_conv_path::halo_wgmma && path != sparse_conv_path::halo_mma; });
  return paths;
}

/// Requires the expected output from every path.
template <class Executor, class T>
void require_on_every_path(layer<T> host, const std::vector<double>& expected) {
  for (const sparse_conv_path path : paths_for<Executor>(host)) {
    CAPTURE(to_string(path), host.out_rows(), host.in_channels, host.out_channels, host.taps, host.force.split_k);
    host.force.path = path;
    require_matches<T>(output_of<Executor>(host), expected, host.allow_tf32 && path != sparse_conv_path::simt);
  }
}

template <class T>
void require_gpu_matches_reference(const layer<T>& host) {
  require_gpu();
  require_on_every_path<compiled_gpu>(host, output_of<cpu_reference>(host));
}

}  // namespace kernels::support
