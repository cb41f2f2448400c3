// The three warps that fill the stages of halos. `filler` counts their threads from 0.
//
// Stages differ in size, so they are cut from one region, one after another and round again. Small halos are then
// fetched further ahead. The fillers' own reads go to shared memory, a part ahead: among the readers' gathers, each
// load into a register would take a tenth of a stage's time.
#pragma once

#include <cstdint>

#include <kernels/detail/ptx/tensor_copy.cuh>
#include <kernels/sparse_conv/detail/halo/stages.cuh>
#include <kernels/sparse_conv/detail/padded_rows.cuh>

namespace kernels::detail::sparse_conv {

/// A matrix of 16-bit elements, whose rows are whole vectors.
struct halo_source {
  const void* data;
  std::uint32_t pitch;  ///< in bytes
  counted_rows rows;
  int channels;
};

template <class T>
halo_source source_for_halos(const padded_rows<T>& matrix) {
  return {matrix.data(), static_cast<std::uint32_t>(matrix.stride() * sizeof(T)), matrix.rows, matrix.channels};
}

/// The fillers' account of the region.
class stage_region {
 public:
  KERNELS_DEVICE stage_region(const void* start, int bytes)
      : begin_(ptx::shared_address(start)), end_(begin_ + bytes) {}

  /// Waits until the ring's next stage can have so many bytes, and returns their address.
  KERNELS_DEVICE std::uint32_t take(const halo_ring& ring, std::uint32_t bytes) {
    // The last stage before the turn goes to the very end, which leaves the most room for the one after it.
    const std::uint32_t next = max(earlier_[0].y, begin_);
    const std::uint32_t begin = next + bytes > end_                        ? begin_
                                : next > begin_ && next + 2 * bytes > end_ ? end_ - bytes
                                                                           : next;
    int may_stay = halo_stages - 1;
#pragma unroll
    for (int i = halo_stages - 2; i >= 0; --i) {
      if (earlier_[i].x < begin + bytes && begin < earlier_[i].y) may_stay = i;
      earlier_[i] = i > 0 ? earlier_[i - 1] : uint2{begin, begin + bytes};
    }
    for (; taken_back_ + may_stay < ring.number; ++taken_back_)
      ring.empty(taken_back_).wait(taken_back_ / halo_stages % 2);
    return begin;
  }

 private:
  std::uint32_t begin_, end_, taken_back_ = 0;
  uint2 earlier_[halo_stages - 1] = {};  ///< where those stages begin and end, the latest first
};

/// The rows that one warp copies to some slots: it takes every third run of 32. In shared memory.
template <int MostSlots>
struct alignas(16) slot_rows {
  static constexpr int runs = (MostSlots + halo_fillers - 1) / halo_fillers;
  std::uint32_t rows[runs][8][4];  ///< of a run's slot s at [s % 8][s / 8]

  /// `list` starts at slot `first`.
  KERNELS_DEVICE void request(int filler, const std::int32_t* list, int first, int slots) {
    std::uint32_t target = ptx::shared_address(&rows[0][filler % 8][filler / 8 % 4]);
#pragma unroll 1
    for (int slot = filler; slot < slots; slot += halo_fillers, target += sizeof(rows[0]))
      ptx::copy_or_zero<4>(target, list + (slot - first), slot >= first);
  }

  /// Copies their slice from `channel` on, and zeros to the slots before `first`. Four lanes take each slot.
  KERNELS_DEVICE void copy(int filler, std::uint32_t target, int first, int slots, const halo_source& source,
                           int source_rows, int channel) const {
    const int chunk = filler % 4, quad = filler / 4 % 8, slot = filler / warp_size * warp_size + quad;
    int left = chunk < 2 || source.channels - channel > half_slot_channels ? slots - slot : 0;
    channel += chunk * 8;
    const char* top = static_cast<const char*>(source.data) + 2 * channel;
    asm volatile("" : "+l"(top));  // so that an address takes one instruction
    const auto limit = static_cast<std::uint32_t>(channel < source.channels ? source_rows : 0);
    target += slot_offset(slot) ^ chunk * vector_bytes;
    auto next = load_aligned<4>(rows[0][quad]);
    if (slot < first) next.word[0] = limit;
#pragma unroll 1
    for (int run = 1; left > 0; ++run, left -= halo_fillers, target += halo_fillers * slot_bytes) {
      const auto own = next;
      next = load_aligned<4>(rows[min(run, runs - 1)][quad]);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        ptx::copy_or_zero_if(8 * i < left, target + 8 * i * slot_bytes, top + std::uint64_t{own.word[i]} * source.pitch,
                             own.word[i] < limit);
      }
    }
  }
};

/// What one warp needs of a part, and the outline of the next.
template <bool Grads>
struct part_request {
  part_outline next;
  slot_rows<most_slots> inputs;
  slot_rows<Grads ? patch_rows : 1> outputs;
};
static_assert(2 * halo_fillers / warp_size * sizeof(part_request<false>) <= request_bytes(false));
static_assert(2 * halo_fillers / warp_size * sizeof(part_request<true>) <= request_bytes(true));

/// A block's parts. Its patches are dealt out back and forth, which evens out their costs.
struct part_walk {
  part_outline outline;
  int round = 0, number = 0;  ///< of the patch in the block, and of the part in the patch

  [[nodiscard]] KERNELS_DEVICE int next_in_order() const {
    return (round + 1) * block_count() + (round % 2 == 1 ? block_index() : block_count() - 1 - block_index());
  }
  [[nodiscard]] KERNELS_DEVICE bool ends_block(int patches) const {
    return outline.is_last != 0 && next_in_order() >= patches;
  }
  [[nodiscard]] KERNELS_DEVICE const halo_part* stored(const halo_layout& halos) const {
    return halos.parts_of(outline.patch) + number;
  }
  [[nodiscard]] KERNELS_DEVICE part_walk followed_by(const part_outline& next) const {
    return {next, round + outline.is_last, outline.is_last != 0 ? 0 : number + 1};
  }

  template <bool Grads>
  KERNELS_DEVICE void request(int filler, const halo_layout& halos, int patches, part_request<Grads>& into) const {
    const part_outline* next = outline.is_last != 0 ? halos.order + next_in_order() : &stored(halos)[1].outline;
    ptx::copy_or_zero_if(lane_index() == 0 && !ends_block(patches), ptx::shared_address(&into.next), next, true);
    into.inputs.request(filler, halos.input_rows + halos.start_of(outline), zero_slots, outline.slots);
    if constexpr (Grads) into.outputs.request(filler, halos.outputs_of(outline.patch), 0, patch_rows);
  }
};

/// With `Bulk`, by the copy engine of sm_90, which credits them to `full`.
template <bool Bulk>
KERNELS_DEVICE void copy_bytes(int filler, std::uint32_t target, const void* source, int bytes, ptx::mbarrier full) {
  if constexpr (Bulk) {
    if (filler == 0 && bytes > 0) ptx::load_bytes(target, source, bytes, full);
  } else {
#pragma unroll 1
    for (int at = filler * vector_bytes; at < bytes; at += halo_fillers * vector_bytes)
      ptx::copy_or_zero_if(true, target + at, static_cast<const char*>(source) + at, true);
  }
}

/// The block has some of the first `patches` of the order, from `first` on. `memory` has request_bytes and then the
/// region. Without `Grads`, `d_output` is not read.
template <bool Grads, bool Bulk>
KERNELS_DEVICE void fill_halo_stages(int filler, halo_ring ring, std::byte* memory, int region_bytes,
                                     const halo_layout& halos, int patches, const part_outline& first,
                                     const halo_source& input, const halo_source& d_output) {
  stage_region region(memory + request_bytes(Grads), region_bytes);
  auto* requests = reinterpret_cast<part_request<Grads>*>(memory) + filler / warp_size * 2;
  part_walk walk = {first};
  walk.request(filler, halos, patches, requests[0]);
  ptx::commit_copies();
  const auto input_rows = static_cast<int>(input.rows.used());
  for (int turn = 0;; turn ^= 1) {
    // The part was requested before the last one's copies, which may stay in flight.
    ptx::commit_copies();
    ptx::wait_copies<1>();
    __syncwarp();
    const part_outline part = walk.outline;
    const part_taps* taps = &walk.stored(halos)->taps;
    const bool ends_block = walk.ends_block(patches);
    if (!ends_block) {
      walk = walk.followed_by(requests[turn].next);
      walk.request(filler, halos, patches, requests[turn ^ 1]);
    }
    ptx::commit_copies();

    const int slots = (part.slots + 7) / 8 * 8 * slot_bytes, lists = part.lists * list_bytes;
#pragma unroll 1
    for (int channel = 0; channel < input.channels; channel += slot_channels) {
      const bool ends_patch = part.is_last != 0 && channel + slot_channels >= input.channels;
      const int outputs = !Grads && ends_patch ? output_list_bytes : 0;
      const std::uint32_t begin =
          region.take(ring, slots + lists + (Grads ? patch_rows * slot_bytes : output_list_bytes));
      const ptx::mbarrier full = ring.full(ring.number);
      halo_stage& stage = ring.control.stages[ring.number++ % halo_stages];
      if (filler == 0) {
        stage.at = {begin,      begin + slots,           part.taps, static_cast<std::uint16_t>(lists),
                    ends_patch, ends_patch && ends_block};
        if constexpr (Bulk) {
          full.arrive_expecting(lists + outputs + sizeof(part_taps));
        } else {
          full.arrive();
        }
      }
      copy_bytes<Bulk>(filler, ptx::shared_address(&stage.taps), taps, sizeof(part_taps), full);
      copy_bytes<Bulk>(filler, begin + slots, halos.lists + halos.start_of(part), lists, full);
      copy_bytes<Bulk>(filler, begin + slots + lists, halos.outputs_of(part.patch), outputs, full);
      requests[turn].inputs.copy(filler, begin, zero_slots, part.slots, input, input_rows, channel);
      if constexpr (Grads)
        requests[turn].outputs.copy(filler, begin + slots + lists, 0, patch_rows, d_output, INT32_MAX, 0);
      full.arrive_after_copies();
    }
    if (ends_block) break;
  }
  ptx::commit_copies();
  ptx::wait_copies<0>();
}

}  // namespace kernels::detail::sparse_conv
