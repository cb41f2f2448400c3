// The memory of a pass. Blocks that are never needed at the same time share it.
//
// A pass is laid out twice, by the same code. The first time only measures: it notes each block's size, and when it is
// used. So a value lives until its last reader, in the forward pass or the backward one, and no longer. The second time
// gives addresses. It may use less than was measured, as when an output has no gradient.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <tuple>
#include <vector>

#include <kernels/core.hpp>
#include <kernels/detail/host/carver.hpp>
#include <kernels/sparse_network/detail/graph/graph.hpp>

namespace kernels::detail::sparse_network {

/// A block is named by its role and its owner, which is a node, a level, a map or a track.
enum class role {
  features,
  codes,
  not_finite,
  gradient,
  spare,
  sums,
  chosen_taps,
  parameters,
  weight,
  transposed_weight,
  weight_gradient,
  workspace,  ///< its owner is a time
  weight_workspace,
  track_workspace,
  counts,
  transposed,
  repeats,
  schedule,
  extents,
  part_starts,
  segments,
  coords,  ///< this and the rest can be handed to the caller
  first_rows,
  neighbors,
  plan,
  transposed_plan,
  count
};

struct lifetime {
  int first, last;
};

inline constexpr int forever = INT32_MAX;

struct memory_plan {
  struct block {
    std::int64_t bytes = 0, offset = 0;
    lifetime when = {forever, 0};
    bool is_apart = false;
  };

  bool maps_apart = false;  ///< in storage of their own
  std::vector<block> blocks = {};
  std::vector<int> places = {};           ///< [owner, role]: in `blocks`
  std::array<std::size_t, 2> bytes = {};  ///< of the pass's storage, and of the maps'

  /// From the largest block down, each takes the lowest gap among those that live at the same time.
  void pack() {
    struct extent {
      std::int64_t begin, end;
      lifetime when;
    };
    std::vector<std::tuple<std::int64_t, int, block*>> by_size;
    by_size.reserve(blocks.size());
    for (block& each : blocks) {
      if (each.bytes > 0) by_size.emplace_back(-each.bytes, each.when.first, &each);
    }
    std::ranges::sort(by_size);
    std::array<std::vector<extent>, 2> by_offset;
    for (const auto& entry : by_size) {
      block& own = *std::get<block*>(entry);
      std::vector<extent>& placed = by_offset[own.is_apart ? 1 : 0];
      std::int64_t offset = 0;
      auto next = placed.begin();
      for (; next != placed.end() && next->begin < offset + own.bytes; ++next) {
        const bool meets = std::max(next->when.first, own.when.first) <= std::min(next->when.last, own.when.last);
        offset = std::max(offset, meets ? next->end : 0);
      }
      own.offset = offset;
      placed.insert(std::ranges::upper_bound(placed.begin(), next, offset, {}, &extent::begin),
                    {offset, offset + own.bytes, own.when});
      std::size_t& total = bytes[own.is_apart ? 1 : 0];
      total = std::max(total, static_cast<std::size_t>(offset + own.bytes) + carver::alignment - 1);
    }
  }
};

/// pointer + offset, for a pointer that may be `nowhere`.
template <class Value>
Value* moved(Value* pointer, std::int64_t offset) {
  const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(pointer) + offset * sizeof(Value);
  return reinterpret_cast<Value*>(address);  // NOLINT(performance-no-int-to-ptr)
}

/// Stands for an array while a pass is measured. It is aligned, and is not null, so that calls are sized as they run.
template <class Value = std::byte>
Value* nowhere() {
  return reinterpret_cast<Value*>(moved<std::byte>(nullptr, carver::alignment));
}

struct pass_addresses {
  void *storage = nullptr, *map_storage = nullptr;
  void* scratch = nullptr;  ///< if it is given, the blocks that begin at `scratch_time` or later are there
  int scratch_time = 0;
};

class pass_memory {
 public:
  int now = 0;

  /// Measures.
  explicit pass_memory(memory_plan& plan) : plan_(plan), measures_(true) {}
  pass_memory(memory_plan& plan, const pass_addresses& at) : plan_(plan), at_(at) {}

  [[nodiscard]] bool measures() const { return measures_; }

  /// Whether all that it has given out was measured. Anything else is a fault of this library.
  [[nodiscard]] status result() const {
    return fits_ ? status() : status(errc::unsupported, "", {"the pass needs memory that was not set aside for it"});
  }

  /// The whole block, which has at least `bytes`.
  buffer room(role what, int owner, std::size_t bytes, lifetime when) {
    const auto size = static_cast<std::int64_t>(round_up(bytes, carver::alignment));
    memory_plan::block* found = find(what, owner);
    if (measures_) {
      memory_plan::block& own = found != nullptr ? *found : add(what, owner);
      own.bytes = std::max(own.bytes, size);
      own.when = lifetime{std::min(own.when.first, when.first), std::max(own.when.last, when.last)};
      return {nowhere(), static_cast<std::size_t>(own.bytes)};
    }
    if (found == nullptr || found->bytes == 0) {
      fits_ = fits_ && size == 0;
      return {nowhere(), 0};
    }
    fits_ = fits_ && size <= found->bytes && when.first >= found->when.first && when.last <= found->when.last;
    const bool in_scratch = at_.scratch != nullptr && found->when.first >= at_.scratch_time;
    carver base(found->is_apart ? at_.map_storage : in_scratch ? at_.scratch : at_.storage);
    return {moved(base.take<std::byte>(0), found->offset), static_cast<std::size_t>(found->bytes)};
  }

  template <class Value>
  Value* use(role what, int owner, std::int64_t count, lifetime when) {
    return static_cast<Value*>(room(what, owner, static_cast<std::size_t>(count) * sizeof(Value), when).data);
  }

  template <class Value>
  Value* use(role what, int owner, std::int64_t count) {
    return use<Value>(what, owner, count, {now, now});
  }

  /// Keeps a block until then, if the pass has it.
  void keep(role what, int owner, int until) {
    if (find(what, owner) != nullptr) room(what, owner, 0, {until, until});
  }

 private:
  static std::size_t place_of(role what, int owner) {
    return static_cast<std::size_t>(owner) * static_cast<std::size_t>(role::count) + static_cast<std::size_t>(what);
  }

  memory_plan::block* find(role what, int owner) {
    const std::size_t place = place_of(what, owner);
    return place < plan_.places.size() && plan_.places[place] != none ? &plan_.blocks[plan_.places[place]] : nullptr;
  }

  memory_plan::block& add(role what, int owner) {
    const std::size_t place = place_of(what, owner);
    if (place >= plan_.places.size()) plan_.places.resize(2 * place + 1, none);
    plan_.places[place] = static_cast<int>(plan_.blocks.size());
    return plan_.blocks.emplace_back(memory_plan::block{.is_apart = plan_.maps_apart && what >= role::coords});
  }

  memory_plan& plan_;
  pass_addresses at_ = {};
  bool measures_ = false, fits_ = true;
};

}  // namespace kernels::detail::sparse_network
