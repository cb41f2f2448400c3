// A voxel set in an executor's memory, with the calls that build its map and plan.
#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <string>

#include <support/measure.hpp>
#include <support/voxels.hpp>

namespace kernels::support {

template <class T>
T required(std::optional<T> data) {
  if (!data) throw skipped{missing_data};
  return *std::move(data);
}

/// A window of more than 27 taps gets no halos.
enum class planning { unsorted, sorted, with_halos };

/// Halos, for a layer that is narrow enough to read them. It does so only where it gains from them.
inline planning usual_planning(int channels) { return channels <= 96 ? planning::with_halos : planning::sorted; }

template <class Executor>
struct scene {
  array<Executor, std::int32_t> coords;
  std::int64_t rows, taps;
  bool halos;
  array<Executor, std::int32_t> neighbors;
  array<Executor, std::byte> storage;
  sparse_conv_plan plan;
  std::function<void()> build_map, build_plan;

  explicit scene(const std::string& name, int kernel = 3, int dilation = 1, planning kind = planning::sorted)
      : coords(required(voxel_set(name))),
        rows(static_cast<std::int64_t>(coords.size() / 4)),
        taps(std::int64_t{kernel} * kernel * kernel),
        halos(kind == planning::with_halos && kernel <= 3),
        neighbors(static_cast<std::size_t>(rows * taps)),
        storage(plan_bytes(Executor{}, sparse_conv_plan_args{.rows = rows, .taps = taps, .halos = halos})),
        build_map(prepare<Executor>(neighbor_map_args{.rows = rows,
                                                      .coords = coords,
                                                      .kernel = {kernel, kernel, kernel},
                                                      .dilation = {dilation, dilation, dilation},
                                                      .neighbors = neighbors})),
        build_plan(prepare<Executor>(sparse_conv_plan_args{.rows = rows,
                                                           .taps = taps,
                                                           .neighbors = neighbors,
                                                           .storage = storage,
                                                           .plan = &plan,
                                                           .sort_rows = kind != planning::unsorted,
                                                           .coords = coords,
                                                           .halos = halos})) {}
  scene(const scene&) = delete;
  scene& operator=(const scene&) = delete;

  [[nodiscard]] double map_bytes() const { return 4.0 * static_cast<double>(coords.size() + neighbors.size()); }

  [[nodiscard]] double pairs() const {
    return static_cast<double>(std::ranges::count_if(neighbors.read(), [](std::int32_t row) { return row >= 0; }));
  }
};

/// A voxel set and its strided outputs. Like a network, it knows their count only on the device, and has room for as
/// many as there are inputs.
template <class Executor>
struct strided_scene {
  array<Executor, std::int32_t> in_coords;
  std::int64_t rows, taps;
  array<Executor, std::int32_t> out_coords, neighbors;
  array<Executor, produced_rows> produced{1};
  const std::int32_t* count = &produced.data()->count;
  array<Executor, std::byte> storage;
  sparse_conv_plan plan;
  std::function<void()> build_map, build_plan;

  /// With `batches` and `grid` unset, there is no grid.
  strided_scene(const std::string& name, integer batches, size3 grid, int kernel, int padding)
      : in_coords(required(voxel_set(name))),
        rows(static_cast<std::int64_t>(in_coords.size() / 4)),
        taps(std::int64_t{kernel} * kernel * kernel),
        out_coords(in_coords.size()),
        neighbors(static_cast<std::size_t>(rows * taps)),
        storage(plan_bytes(Executor{}, sparse_conv_plan_args{.rows = rows, .taps = taps})),
        build_map(prepare<Executor>(strided_map_args{
            .in_rows = rows,
            .in_coords = in_coords,
            .batches = batches,
            .grid = grid,
            .window = {.kernel = {kernel, kernel, kernel}, .stride = {2, 2, 2}, .padding = {padding, padding, padding}},
            .out_capacity = rows,
            .out_coords = out_coords,
            .neighbors = neighbors,
            .produced = produced,
            .no_grid = batches == integer::unset})),
        build_plan(prepare<Executor>(sparse_conv_plan_args{.rows = rows,
                                                           .taps = taps,
                                                           .neighbors = neighbors,
                                                           .storage = storage,
                                                           .plan = &plan,
                                                           .row_count = count,
                                                           .coords = out_coords})) {}
  strided_scene(const strided_scene&) = delete;
  strided_scene& operator=(const strided_scene&) = delete;

  [[nodiscard]] double outputs() const {
    const produced_rows made = produced.read()[0];
    if (made.overflow != 0) throw std::runtime_error("the strided map overflowed");
    return made.count;
  }
};

/// A forced path's part of a benchmark's name. Both kernels with mma.sync are "/mma".
inline std::string path_name(sparse_conv_path path) {
  if (path == sparse_conv_path::automatic) return "";
  return std::string("/") + to_string(path == sparse_conv_path::halo_mma ? sparse_conv_path::mma : path);
}

inline std::string kernel_name(const sparse_conv_kernel& launched) {
  return to_string(launched.path) + (launched.split_k > 1 ? ", split " + std::to_string(launched.split_k) : "");
}

/// Over halos, mma.sync has the shared memory of a GeForce card.
inline sparse_conv_kernel forced(sparse_conv_path path) {
  return {.path = path, .shared_bytes = path == sparse_conv_path::halo_mma ? 99 * 1024 : 0};
}

/// A layer's part of a benchmark's name, as in "office/32" or "office/6to32/k5".
inline std::string layer_name(const std::string& voxels, int in_channels, int out_channels, int kernel) {
  std::string text = voxels + "/" + std::to_string(in_channels);
  if (out_channels != in_channels) text += "to" + std::to_string(out_channels);
  if (kernel != 3) text += "/k" + std::to_string(kernel);
  return text;
}

}  // namespace kernels::support
