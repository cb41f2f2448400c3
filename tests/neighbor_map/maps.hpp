#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <support/harness.hpp>
#include <support/voxels.hpp>

namespace kernels::support {

struct built_map {
  std::vector<std::int32_t> neighbors;
  std::int32_t duplicates = 0;

  bool operator==(const built_map&) const = default;
};

template <class Executor>
built_map map_of(const coordinates& coords, size3 kernel = {3, 3, 3}, size3 dilation = {1, 1, 1}, int misalign = 0) {
  harness<Executor> on;
  const auto neighbors = on.template output<std::int32_t>(row_count(coords) * kernel.x * kernel.y * kernel.z, misalign);
  const auto duplicates = on.template output<std::int32_t>(1);
  on.run(neighbor_map_args{.rows = row_count(coords),
                           .coords = on.input(coords, misalign),
                           .kernel = kernel,
                           .dilation = dilation,
                           .neighbors = neighbors,
                           .duplicate_rows = duplicates});
  return {neighbors.read(), duplicates.read()[0]};
}

inline int taps_of(const conv_window& window) {
  return static_cast<int>(detail::neighbor_map::tap_count(window.kernel));
}

struct strided_sites {
  coordinates coords;
  std::vector<std::int32_t> neighbors;
  produced_rows produced;

  bool operator==(const strided_sites&) const = default;
};

/// `args` gives the geometry. Unless it gives a capacity too, everything fits.
template <class Executor>
strided_sites strided_map_of(const coordinates& coords, strided_map_args args, std::optional<int> count = {},
                             int misalign = 0) {
  harness<Executor> on;
  args.in_rows = row_count(coords);
  if (args.out_capacity < 0) args.out_capacity = args.in_rows * detail::neighbor_map::most_pairs_per_input(args.window);
  const auto out_coords = on.template output<std::int32_t>(args.out_capacity * 4, misalign);
  const auto neighbors = on.template output<std::int32_t>(args.out_capacity * taps_of(args.window), misalign);
  const auto produced = on.template output<produced_rows>(1);
  args.in_coords = on.input(coords, misalign);
  args.out_coords = out_coords;
  args.neighbors = neighbors;
  args.produced = produced;
  args.in_count = on.count(count);
  on.run(args);
  const produced_rows rows = produced.read()[0];
  REQUIRE((rows.count >= 0 && rows.count <= args.out_capacity));
  return {written_part(out_coords.read(), std::int64_t{rows.count} * 4),
          written_part(neighbors.read(), std::int64_t{rows.count} * taps_of(args.window)), rows};
}

template <class Executor>
built_map map_onto(const coordinates& in, const coordinates& out, const conv_window& window,
                   std::optional<int> in_count = {}, std::optional<int> out_count = {}) {
  harness<Executor> on;
  const auto neighbors = on.template output<std::int32_t>(row_count(out) * taps_of(window));
  const auto duplicates = on.template output<std::int32_t>(1);
  on.run(map_onto_args{.in_rows = row_count(in),
                       .out_rows = row_count(out),
                       .in_coords = on.input(in),
                       .out_coords = on.input(out),
                       .window = window,
                       .neighbors = neighbors,
                       .duplicate_rows = duplicates,
                       .in_count = on.count(in_count),
                       .out_count = on.count(out_count)});
  return {written_part(neighbors.read(), out_count.value_or(row_count(out)) * std::int64_t{taps_of(window)}),
          duplicates.read()[0]};
}

/// Requires that no pair is lost.
template <class Executor>
std::vector<std::int32_t> transposed_map(const std::vector<std::int32_t>& neighbors, std::int64_t in_rows, int taps) {
  harness<Executor> on;
  const auto transposed = on.template output<std::int32_t>(in_rows * taps);
  const auto lost = on.template output<std::int32_t>(1);
  on.run(transpose_map_args{.in_rows = in_rows,
                            .out_rows = std::ssize(neighbors) / taps,
                            .taps = taps,
                            .neighbors = on.input(neighbors),
                            .transposed = transposed,
                            .lost_pairs = lost});
  REQUIRE(lost.read()[0] == 0);
  return transposed.read();
}

inline conv_window random_window(random_source& random) {
  const auto axes = [&](int least, int most) {
    return size3{random.between(least, most), random.between(least, most), random.between(least, most)};
  };
  return {.kernel = axes(1, 4),
          .stride = axes(1, 3),
          .padding = axes(0, 2),
          .dilation = random.chance(0.5) ? axes(1, 1) : axes(1, 3),
          .transposed = random.chance(0.4)};
}

/// random_voxels, moved so that nearly all are in a grid of this size.
inline coordinates voxels_in_grid(random_source& random, int rows, int size) {
  coordinates coords = random_voxels(random, rows, size);
  for (std::size_t i = 0; i < coords.size(); ++i) coords[i] += i % 4 == 0 ? 0 : size / 2;
  for (std::int32_t& value : coords) {
    if (random.chance(0.005)) value = random.one_of({-1, size, INT32_MAX, INT32_MIN});
  }
  return coords;
}

inline coordinates first_rows(const coordinates& coords, int rows) {
  return {coords.begin(), coords.begin() + std::ptrdiff_t{4} * rows};
}

inline coordinates along_x(const std::vector<std::int32_t>& positions) {
  coordinates coords;
  for (const std::int32_t x : positions) coords.insert(coords.end(), {0, x, 0, 0});
  return coords;
}

inline coordinates required_voxel_set(const std::string& name) {
  auto coords = voxel_set(name);
  if (!coords) skip(missing_data);
  return *std::move(coords);
}

}  // namespace kernels::support
