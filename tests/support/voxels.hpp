// Voxel sets, generated or read from KERNELS_DATA_DIR.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <support/random.hpp>

namespace kernels::support {

/// Rows of (batch, x, y, z).
using coordinates = std::vector<std::int32_t>;

inline std::int64_t row_count(const coordinates& coords) { return static_cast<std::int64_t>(coords.size() / 4); }

/// A sphere's surface in a grid of this size, in x, y, z order.
coordinates shell(int resolution);

/// `rows` cells drawn from a cube of this size around the origin, in two batches. Some repeat.
coordinates random_voxels(random_source& random, int rows, int size);

coordinates shuffled(const coordinates& coords);

/// A generated set, or else voxels/NAME.i32 in the data directory if it is there. The generated ones:
///   shell_R            shell(R)
///   copies_N           N copies of one coordinate
///   lattice_N          N^3 cells, 2^20 apart
///   lattice_N_S        the same, 2^S apart
///   colliding_N        N^3 cells to which a weighted sum with the hash's own constants would give one value
///   scattered_N        N cells anywhere in int32
///   office_xN          a batch of N shuffled offices, each with its own axes and offset
///   NAME_shuffled      NAME in a random order
std::optional<coordinates> voxel_set(const std::string& name);

/// points/NAME.bin in the data directory, if it is there: rows of (x, y, z, intensity). lidar_merged is six
/// copies of lidar_sweep, turned about z by 0 to 5 radians.
std::optional<std::vector<float>> point_set(const std::string& name);

/// Why a set that voxel_set does not find is skipped.
inline constexpr const char* missing_data = "no real data: set KERNELS_DATA_DIR";

}  // namespace kernels::support
