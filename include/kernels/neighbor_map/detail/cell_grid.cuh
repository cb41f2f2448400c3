// The cells of a batch of grids, numbered in order of (batch, x, y, z).
#pragma once

#include <cstdint>

#include <kernels/neighbor_map/detail/table/search.cuh>

namespace kernels::detail::neighbor_map {

inline int3 to_int3(size3 size) {
  return {static_cast<int>(size.x), static_cast<int>(size.y), static_cast<int>(size.z)};
}

struct cell_grid {
  std::uint32_t batches, x, y, z;

  cell_grid(std::int64_t batch_count, size3 size)
      : batches(static_cast<std::uint32_t>(batch_count)),
        x(static_cast<std::uint32_t>(size.x)),
        y(static_cast<std::uint32_t>(size.y)),
        z(static_cast<std::uint32_t>(size.z)) {}

  [[nodiscard]] KERNELS_HOST_DEVICE std::uint64_t cells_per_batch() const { return std::uint64_t{x} * y * z; }
  [[nodiscard]] KERNELS_HOST_DEVICE std::uint64_t cells() const { return cells_per_batch() * batches; }

  KERNELS_DEVICE static bool within(std::int32_t cell, std::uint32_t size) {
    return static_cast<std::uint32_t>(cell) < size;
  }
  KERNELS_DEVICE bool contains(const voxel& at) const {
    return within(at.batch, batches) && within(at.x, x) && within(at.y, y) && within(at.z, z);
  }

  KERNELS_DEVICE std::uint64_t number_of(const voxel& at) const {
    return ((static_cast<std::uint64_t>(at.batch) * x + at.x) * y + at.y) * z + at.z;
  }

  KERNELS_DEVICE voxel cell_at(std::uint64_t number) const {
    const auto take = [&](std::uint32_t size) {
      const auto cell = static_cast<std::int32_t>(number % size);
      number /= size;
      return cell;
    };
    voxel at = {};
    at.z = take(z);
    at.y = take(y);
    at.x = take(x);
    at.batch = static_cast<std::int32_t>(number);
    return at;
  }
};

}  // namespace kernels::detail::neighbor_map
