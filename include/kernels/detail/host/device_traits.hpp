// What the choice of a kernel depends on, as plain data, so that the choice can be tested without a GPU.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

namespace kernels::detail {

/// The instructions in the code that the device will run: what was compiled counts, not what the device could do.
/// A newer architecture need not have all that an older one has.
struct instruction_set {
  bool mma = false;       ///< mma.sync on bfloat16 and TF32, and cp.async: from sm_80 on
  bool clusters = false;  ///< and launches that overlap: from sm_90 on
  bool wgmma = false;     ///< sm_90a alone
  bool e4m3 = false;      ///< mma.sync on it, and conversions: from sm_89 on
};

/// What a kernel's blocks take of a multiprocessor.
struct block_needs {
  int threads;
  int most_resident;  ///< its launch bound: the compiler leaves registers for this many blocks
  int shared_bytes = 0;
};

struct device_traits {
  instruction_set instructions = {};
  int capability = 75;  ///< the device's own, as 10 * major + minor
  int multiprocessors = 1;
  int l2_bytes = 0;
  int shared_bytes = 0;  ///< the most that one block can have
  int multiprocessor_shared_bytes = 0, multiprocessor_threads = 0;

  /// How many such blocks a multiprocessor runs at once.
  [[nodiscard]] constexpr int resident_blocks(block_needs block) const {
    // What the largest block cannot have is what the driver reserves for each.
    const int taken = block.shared_bytes + multiprocessor_shared_bytes - shared_bytes;
    const int by_memory = multiprocessor_shared_bytes / std::max(taken, 1);
    return std::max(std::min({block.most_resident, by_memory, multiprocessor_threads / block.threads}), 1);
  }

  /// The most that each of so many blocks on a multiprocessor can have.
  [[nodiscard]] constexpr int most_shared_bytes(int blocks) const {
    return multiprocessor_shared_bytes / blocks - (multiprocessor_shared_bytes - shared_bytes);
  }

  /// How many the whole device runs at once.
  [[nodiscard]] constexpr int wave(block_needs block) const { return multiprocessors * resident_blocks(block); }
};

/// An operation's tuning is a table with a row per range of architectures, in ascending order of `from_capability`.
/// Returns the device's row. To tune for another GPU, add a row.
template <class Row, std::size_t Rows>
constexpr const Row& row_for(const std::array<Row, Rows>& table, const device_traits& device) {
  std::size_t row = Rows - 1;
  while (row > 0 && table[row].from_capability > device.capability) --row;
  return table[row];
}

}  // namespace kernels::detail
