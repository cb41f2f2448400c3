// Reads one input of sparse_infer, and sizes the network for it. docs/reference/sparse_infer.md lists the kinds of
// file.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "sweeps.hpp"
#include "tensor_files.hpp"

namespace example {

struct input_options {
  sweep_format sweep;
  std::string ring;                ///< zero, keep, or empty
  std::vector<std::int64_t> grid;  ///< if it is not empty, it overrides the file's and the network's
};

struct infer_input {
  std::string path;
  std::int64_t rows = 0;
  std::vector<float> points;
  std::vector<std::int32_t> coords;
  std::vector<double> features, target;

  infer_input(std::string file, kernels::network_builder& layers, const input_options& options)
      : path(std::move(file)) {
    const std::string name = lowercase_name(path);
    const bool is_sweep = !name.ends_with(".safetensors") && !name.ends_with(".i32");
    std::vector<double> own_grid;
    if (is_sweep) {
      read_points(layers, options);
    } else if (name.ends_with(".i32")) {
      read_bare_voxels(layers.in_channels());
    } else {
      own_grid = read_tensors(layers);
    }
    set_grid(layers, options.grid.empty() ? own_grid : std::vector<double>(options.grid.begin(), options.grid.end()));
    const std::int64_t capacity = std::max<std::int64_t>(rows, 1);
    if (!is_sweep) layers.skip_voxelizing();
    const kernels::size3 bounds = layers.reads_grid() ? kernels::size3{INT32_MAX, INT32_MAX, INT32_MAX} : layers.grid();
    layers.resize({.batches = layers.has_grid() ? kernels::integer(count_batches(bounds)) : kernels::integer(),
                   .capacity = capacity,
                   .points = capacity});
    if (!layers.result().ok()) refuse(path, layers.result().message());
  }

 private:
  void read_points(const kernels::network_builder& layers, const input_options& options) {
    const auto channels = static_cast<std::size_t>(layers.in_channels());
    if (!layers.takes_points())
      refuse(path, "the network was exported without a point grid, so it takes voxels: NAME.safetensors or NAME.i32");
    const sweep found = read_sweep(path, options.sweep, std::max<std::size_t>(channels, 4));
    const auto& [values, columns] = found;
    if (columns < channels)
      refuse(path,
             "a point has " + std::to_string(columns) + " floats, but the network takes " + std::to_string(channels));
    for (auto point = values.begin(); point != values.end(); point += static_cast<std::ptrdiff_t>(columns), ++rows)
      points.insert(points.end(), point, point + static_cast<std::ptrdiff_t>(channels));
    std::printf("%s: read %zu points of %zu floats; the network takes the first %zu\n", path.c_str(),
                values.size() / columns, columns, channels);
    if (channels < 5) return;
    if (options.ring.empty() && has_ring_numbers(found)) {
      refuse(
          path,
          "the fifth column holds ring numbers, where most networks take a time lag. Give --ring zero for a lag of 0, "
          "or --ring keep if this one takes the ring");
    }
    if (options.ring != "zero") return;
    for (std::size_t i = 4; i < points.size(); i += channels) points[i] = 0;
    std::puts("The fifth column is replaced by a time lag of 0");
  }

  void read_bare_voxels(std::int64_t channels) {
    coords = read_voxels(path);
    rows = std::ssize(coords) / 4;
    const std::string beside = std::filesystem::path(path).replace_extension(".f32").string();
    const std::string shape = std::to_string(rows) + " rows of " + std::to_string(channels) + " floats";
    if (!std::filesystem::exists(beside)) refuse(path, "its features must be in " + beside + ", as " + shape);
    const std::vector<float> values = read_values<float>(beside, "bare float32 rows of features");
    if (std::ssize(values) != rows * channels)
      refuse(beside, "the file must have " + shape + ", but has " + std::to_string(values.size()) + " values");
    features.assign(values.begin(), values.end());
  }

  /// Returns the file's spatial_shape, if it has one.
  std::vector<double> read_tensors(const kernels::network_builder& layers) {
    const kernels::network_file file = read_safetensors(path);
    const auto matrix = [&](const std::string& name, std::int64_t columns) -> const kernels::named_tensor& {
      const kernels::named_tensor* found = find_tensor(file, name);
      if (found == nullptr || found->shape.size() != 2 || found->shape[1] != columns)
        refuse(path, "the file must have a tensor " + name + " of [rows, " + std::to_string(columns) + "]");
      return *found;
    };
    const int columns = layers.axes() + 1;
    const kernels::named_tensor &indices = matrix("indices", columns),
                                &given = matrix("features", layers.in_channels());
    rows = indices.shape[0];
    if (given.shape[0] != rows) refuse(path, "indices and features must have as many rows");
    features = values_of(path, given);
    coords.resize(4 * rows);
    for (std::int64_t i = 0; const double index : values_of(path, indices)) {
      coords[i / columns * 4 + i % columns] = whole(index, "indices");
      ++i;
    }
    if (const kernels::named_tensor* found = find_tensor(file, "target")) target = values_of(path, *found);
    const kernels::named_tensor* shape = find_tensor(file, "spatial_shape");
    return shape != nullptr ? values_of(path, *shape) : std::vector<double>();
  }

  [[nodiscard]] std::int32_t whole(double value, const std::string& name) const {
    if (!(std::abs(value) <= INT32_MAX) || value != std::floor(value))
      refuse(path, name + " must be whole numbers that fit int32");
    return static_cast<std::int32_t>(value);
  }

  void set_grid(kernels::network_builder& layers, std::vector<double> sizes) const {
    if (sizes.empty()) return;
    if (std::ssize(sizes) != layers.axes())
      refuse(path, "the grid must have the network's " + std::to_string(layers.axes()) + " axes");
    sizes.resize(3, 1);
    layers.resize({.grid = {whole(sizes[0], "the grid"), whole(sizes[1], "the grid"), whole(sizes[2], "the grid")}});
  }

  /// A strided layer would drop a voxel outside the grid, so that is refused.
  [[nodiscard]] std::int64_t count_batches(kernels::size3 grid) const {
    std::int64_t batches = 1;
    for (auto at = coords.begin(); at != coords.end(); at += 4) {
      batches = std::max(batches, at[0] + std::int64_t{1});
      if (*std::min_element(at, at + 4) >= 0 && at[1] < grid.x && at[2] < grid.y && at[3] < grid.z) continue;
      const auto list = [](auto... numbers) { return ((" " + std::to_string(std::int64_t{numbers})) + ...); };
      refuse(path, "the voxel" + list(at[0], at[1], at[2], at[3]) + " is outside the grid of" +
                       list(grid.x, grid.y, grid.z) + ", which starts at 0; --grid sets another");
    }
    return batches;
  }
};

}  // namespace example
