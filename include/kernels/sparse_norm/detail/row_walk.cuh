// A thread's way down its run of columns. It fetches several rows ahead into its own slots of shared memory, so one
// copy of the arithmetic, with few registers, keeps the memory busy.
#pragma once

#include <cstdint>

#include <kernels/detail/counted_rows.hpp>
#include <kernels/detail/device/row_runs.cuh>
#include <kernels/detail/ptx/async_copy.cuh>
#include <kernels/detail/ptx/cache_hint.cuh>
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

/// It reads the first `Sources` matrices, and the fewer they are, the further ahead. `Whole` says that every matrix
/// has_whole_runs, which leaves the loop with no branch.
template <class T, int Sources, bool Whole, bool Hinted = false>
class row_walk {
 public:
  /// Starts fetching. A source without data reads as zeros, and so does a row that is not present. If it is
  /// `Hinted` and `keeps_first_only`, the other sources make room in the cache for the first.
  KERNELS_DEVICE row_walk(const tiling& tiles, const place<T>& own, counted_rows counted,
                          const run_matrix<const T>* sources, direction way, ring_memory& ring,
                          bool keeps_first_only = false)
      : sources_(sources),
        slots_(reinterpret_cast<run_of<T>*>(ring) + thread_index()),
        own_(own),
        goes_up_(way == direction::up),
        keeps_first_only_(keeps_first_only),
        rows_(static_cast<unsigned>(counted.used())),
        down_(tiles.down),
        jump_(tiles.stretch > 0 ? down_ : tiles.slices * down_),
        first_(own.slice * max(tiles.stretch, 1) * down_),
        end_(tiles.stretch > 0 ? min(first_ + tiles.stretch * down_, rows_) : rows_) {
#pragma unroll(Whole ? depth : 1)
    for (int step = 0; step < depth; ++step) fetch(first_ + step * jump_, step);
  }

  /// Calls use(row, is_present, the run of each source) at each step, which all of a block's threads take together.
  /// Returns the block's number of rows.
  template <class Use>
  KERNELS_DEVICE int for_each(Use use) const {
    int block_rows = 0;
    int slot = 0;
#pragma unroll 1
    for (unsigned top = first_; top < end_; top += jump_) {
      if constexpr (copies_ahead) ptx::wait_copies<depth - 1>();
      run_of<T> runs[Sources];
#pragma unroll
      for (int i = 0; i < Sources; ++i) runs[i] = slots_[(slot * Sources + i) * norm_threads];
      use(row_at(top), is_present(top), runs);
      fetch(top + depth * jump_, slot);
      slot = slot + 1 == depth ? 0 : slot + 1;
      block_rows += static_cast<int>(min(rows_ - top, down_));
    }
    if constexpr (copies_ahead) ptx::wait_copies<0>();
    return block_rows;
  }

 private:
  static constexpr int depth = ring_slots / Sources;
  static constexpr bool copies_ahead = Whole && KERNELS_ARCH >= 800;

  [[nodiscard]] KERNELS_DEVICE bool is_present(unsigned top) const { return own_.count > 0 && top + own_.line < end_; }
  [[nodiscard]] KERNELS_DEVICE unsigned row_at(unsigned top) const {
    return goes_up_ ? rows_ - 1 - own_.line - top : top + own_.line;
  }

  KERNELS_DEVICE void fetch(unsigned top, int slot) const {
    run_of<T>* targets = slots_ + slot * Sources * norm_threads;
    run_of<T> runs[Sources] = {};
#pragma unroll
    for (int i = 0; i < Sources; ++i) {
      const bool reads = is_present(top) && sources_[i].data != nullptr;
      if constexpr (copies_ahead) {
        const std::uint32_t target = ptx::shared_address(targets + i * norm_threads);
        const T* source = sources_[i].whole_run(row_at(top), own_.channel);
        if (Hinted && i > 0) {
          ptx::copy_or_zero(target, source, reads, ptx::cache_policy(keeps_first_only_));
        } else {
          ptx::copy_or_zero(target, source, reads);
        }
      } else if (reads) {
        runs[i] = sources_[i].load(row_at(top), own_.channel);
      }
    }
    if constexpr (copies_ahead) {
      ptx::commit_copies();
    } else {
#pragma unroll
      for (int i = 0; i < Sources; ++i) targets[i * norm_threads] = runs[i];
    }
  }

  const run_matrix<const T>* sources_;
  run_of<T>* slots_;
  place<T> own_;
  bool goes_up_, keeps_first_only_;
  unsigned rows_, down_, jump_, first_, end_;  // unsigned, since the steps that are fetched ahead may pass 2^31
};

/// The run of an optional source, which is zeros if the walk leaves it out.
template <int Index, class Run, int Sources>
KERNELS_DEVICE Run optional_run(const Run (&runs)[Sources]) {
  if constexpr (Index < Sources)
    return runs[Index];
  else
    return {};
}

template <class... Matrix>
bool have_whole_runs(const Matrix&... matrices) {
  return (matrices.has_whole_runs() && ...);
}

}  // namespace kernels::detail::sparse_norm
