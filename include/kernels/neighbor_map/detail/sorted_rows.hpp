// What the CPU references share: coordinates in int64, and finding a row by sorting and binary search.
#pragma once

#include <algorithm>
#include <array>
#include <compare>
#include <cstdint>
#include <span>
#include <vector>

#include <kernels/detail/host/carver.hpp>
#include <kernels/neighbor_map/strided_args.hpp>

namespace kernels::detail::neighbor_map {

using wide_coordinate = std::array<std::int64_t, 4>;

struct located_row {
  wide_coordinate at;
  std::int32_t row;

  bool operator<(const located_row& other) const {
    for (std::size_t axis = 0; axis < at.size(); ++axis) {
      if (at[axis] != other.at[axis]) return at[axis] < other.at[axis];
    }
    return row < other.row;
  }
};

struct sorted_rows {
  std::span<located_row> entries;

  explicit sorted_rows(std::span<located_row> memory) : entries(memory) {}
  sorted_rows(carver& memory, std::int64_t rows) {
    if (auto* first = memory.take<located_row>(rows)) entries = {first, static_cast<std::size_t>(rows)};
  }

  static wide_coordinate coordinate(const std::int32_t* coords, std::int64_t row) {
    return {coords[4 * row], coords[4 * row + 1], coords[4 * row + 2], coords[4 * row + 3]};
  }

  /// Entries beyond `rows` answer no_neighbor, at a place that no search reaches.
  void fill(const std::int32_t* coords, std::int64_t rows) const {
    for (std::int32_t row = 0; located_row& entry : entries) {
      entry = row < rows ? located_row{coordinate(coords, row), row} : located_row{{INT64_MAX}, no_neighbor};
      ++row;
    }
    sort();
  }

  void sort() const { std::sort(entries.begin(), entries.end()); }

  [[nodiscard]] std::int32_t lowest_row_at(const wide_coordinate& at) const {
    const auto found = std::lower_bound(entries.begin(), entries.end(), located_row{at, 0});
    return found != entries.end() && found->at == at ? found->row : no_neighbor;
  }
};

/// A table in memory of its own.
class row_finder {
 public:
  row_finder(const std::int32_t* coords, std::int64_t rows) : entries_(static_cast<std::size_t>(rows)) {
    sorted_rows(entries_).fill(coords, rows);
  }

  std::int32_t operator()(const wide_coordinate& at) { return sorted_rows(entries_).lowest_row_at(at); }

 private:
  std::vector<located_row> entries_;
};

inline bool is_inside(const wide_coordinate& at, std::int64_t batches, size3 grid) {
  return std::min({at[0], at[1], at[2], at[3]}) >= 0 && at[0] < batches && at[1] < grid.x && at[2] < grid.y &&
         at[3] < grid.z;
}

inline void store_coordinate(std::int32_t* coords, std::int64_t row, const wide_coordinate& at) {
  for (std::size_t axis = 0; axis < at.size(); ++axis) coords[4 * row + axis] = static_cast<std::int32_t>(at[axis]);
}

inline produced_rows report_rows(std::int64_t needed, std::int64_t capacity, std::int32_t dropped) {
  return {static_cast<std::int32_t>(std::min(needed, capacity)), static_cast<std::int32_t>(needed),
          needed > capacity ? 1 : 0, dropped};
}

}  // namespace kernels::detail::neighbor_map
