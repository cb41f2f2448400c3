// A thread's way down its run of columns. It fetches several rows ahead into its own slots of shared memory, so one
// copy of the arithmetic, with few registers, keeps the memory busy.
#pragma once

#include <cstdint>

#include <kernels/detail/counted_rows.hpp>
#include <kernels/detail/device/row_runs.cuh>
#include <kernels/detail/ptx/async_copy.cuh>
#include <kernels/sparse_norm/detail/tuning.hpp>

namespace kernels::detail::sparse_norm {

/// The block's slots. Once every thread's walk has ended, they are free for other uses.
using ring_memory = uint4[ring_slots * norm_threads];

/// Where a thread is in a tiling.
template <class T>
struct place {
  int slice, line, tile_channel, channel;
  int count;  ///< the channels from its first to the last of all; not positive if it has none

  KERNELS_DEVICE explicit place(const tiling& tiles)
      : slice(block_index() / tiles.column_tiles),
        line(thread_index() / tiles.across),
        tile_channel(block_index() % tiles.column_tiles * tiles.across * vector_elements<T>),
        channel(tile_channel + thread_index() % tiles.across * vector_elements<T>),
        count(line < tiles.down ? tiles.channels - channel : 0) {}
};

/// A second pass goes up, and so starts with the rows that the first left in the L2 cache.
enum class direction { down, up };

template <class T, int Sources>
class row_walk {
 public:
  /// Starts fetching. A source without data reads as zeros.
  KERNELS_DEVICE row_walk(const tiling& tiles, const place<T>& own, counted_rows counted,
                          const run_matrix<const T> (&sources)[Sources], direction way, ring_memory& ring)
      : sources_(sources),
        slots_(reinterpret_cast<run_of<T>*>(ring) + thread_index()),
        channel_(own.channel),
        whole_(own.count >= n),
        jump_(static_cast<unsigned>(tiles.slices * tiles.down)) {
    const auto rows = static_cast<unsigned>(counted.used());
    const auto top = static_cast<unsigned>(own.slice * tiles.down);
    steps_ = rows > top ? static_cast<int>(ceil_div(rows - top, jump_)) : 0;
    block_rows_ = steps_ == 0 ? 0 : (steps_ - 1) * tiles.down + min(rows - top - (steps_ - 1) * jump_, tiles.down);
    end_ = own.count > 0 ? rows : 0;
    first_ = top + own.line + (way == direction::up ? (steps_ - 1) * jump_ : 0);
    if (way == direction::up) jump_ = -jump_;
#pragma unroll 1
    for (int step = 0; step < depth; ++step) fetch(step, step);
  }

  /// Of the whole block.
  [[nodiscard]] KERNELS_DEVICE int block_rows() const { return block_rows_; }

  /// Calls use(row, is_present, the run of each source) at each step. A block's threads all take the same steps.
  template <class Use>
  KERNELS_DEVICE void for_each(Use use) const {
#pragma unroll 1
    for (int step = 0, slot = 0; step < steps_; ++step, slot = slot + 1 == depth ? 0 : slot + 1) {
      if constexpr (KERNELS_ARCH >= 800) ptx::wait_copies<depth - 1>();
      const unsigned row = row_at(step);
      run_of<T> runs[Sources] = {};
#pragma unroll
      for (int i = 0; i < Sources; ++i) {
        if (row < end_ && sources_[i].data != nullptr) runs[i] = slots_[(slot * Sources + i) * norm_threads];
      }
      use(row, row < end_, runs);
      fetch(step + depth, slot);
    }
  }

 private:
  static constexpr int n = vector_elements<T>, depth = ring_slots / Sources;

  [[nodiscard]] KERNELS_DEVICE unsigned row_at(int step) const { return first_ + step * jump_; }

  KERNELS_DEVICE void fetch(int step, int slot) const {
    const unsigned row = row_at(step);
#pragma unroll
    for (int i = 0; i < Sources; ++i) {
      const run_matrix<const T>& source = sources_[i];
      if (step >= steps_ || row >= end_ || source.data == nullptr) continue;
      run_of<T>* target = slots_ + (slot * Sources + i) * norm_threads;
      if (KERNELS_ARCH >= 800 && source.aligned && whole_) {
        if constexpr (KERNELS_ARCH >= 800) {
          ptx::copy_or_zero(ptx::shared_address(target), source.data + row * source.stride + channel_, true);
        }
      } else {
        *target = source.load(row, channel_);
      }
    }
    if constexpr (KERNELS_ARCH >= 800) ptx::commit_copies();
  }

  const run_matrix<const T> (&sources_)[Sources];
  run_of<T>* slots_;
  int channel_;
  bool whole_;
  unsigned jump_, first_, end_;  // unsigned, so that steps past the last may wrap round
  int steps_, block_rows_;
};

}  // namespace kernels::detail::sparse_norm
