// The hash table of the `cpu` executor. A bucket holds a number that stands for a cell, or no_neighbor.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include <kernels/neighbor_map/args.hpp>

namespace kernels::detail::neighbor_map {

/// The bucket whose number has cell_of(number) == cell, or else the empty one where that belongs. The table is at most
/// half full.
template <std::size_t Columns, class CellOf>
std::int32_t& bucket_of(const std::array<std::int32_t, Columns>& cell, std::int32_t* buckets, std::int64_t size,
                        const CellOf& cell_of) {
  const auto count = static_cast<std::uint64_t>(size);
  std::uint64_t hash = 0;
  for (const std::int32_t part : cell) {
    hash = (hash ^ static_cast<std::uint64_t>(part)) * 0x9e3779b97f4a7c15U;
    hash ^= hash >> 29;
  }
  for (std::uint64_t i = (hash >> 32) * count >> 32;; i = i + 1 == count ? 0 : i + 1) {
    if (buckets[i] == no_neighbor) return buckets[i];
    const std::array<std::int32_t, Columns> known = cell_of(buckets[i]);
    std::int32_t differences = 0;  // comparing the arrays would call memcmp
    for (std::size_t column = 0; column < Columns; ++column) differences |= known[column] ^ cell[column];
    if (differences == 0) return buckets[i];
  }
}

}  // namespace kernels::detail::neighbor_map
