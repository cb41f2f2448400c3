// A voxel set in an executor's memory, with the calls that build its map and plan.
#pragma once

#include <algorithm>
#include <functional>
#include <string>

#include <support/calls/sparse_conv.hpp>
#include <support/measure.hpp>
#include <support/voxels.hpp>

namespace kernels::support {

template <class Executor>
struct scene {
  array<Executor, std::int32_t> coords;
  std::int64_t rows, taps;
  array<Executor, std::int32_t> neighbors;
  array<Executor, std::byte> storage;
  sparse_conv_plan plan;
  std::function<void()> build_map, build_plan;

  explicit scene(const std::string& name, int kernel = 3, int dilation = 1, bool sort_rows = true)
      : coords(load(name)),
        rows(static_cast<std::int64_t>(coords.size() / 4)),
        taps(std::int64_t{kernel} * kernel * kernel),
        neighbors(static_cast<std::size_t>(rows * taps)),
        storage(storage_for<Executor>(sparse_conv_plan_args{.rows = rows, .taps = taps})),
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
                                                           .sort_rows = sort_rows})) {}
  scene(const scene&) = delete;
  scene& operator=(const scene&) = delete;

  [[nodiscard]] double map_bytes() const { return 4.0 * static_cast<double>(coords.size() + neighbors.size()); }

  [[nodiscard]] double pairs() const {
    return static_cast<double>(std::ranges::count_if(neighbors.read(), [](std::int32_t row) { return row >= 0; }));
  }

 private:
  static coordinates load(const std::string& name) {
    auto found = voxel_set(name);
    if (!found) throw skipped{missing_data};
    return *std::move(found);
  }
};

}  // namespace kernels::support
