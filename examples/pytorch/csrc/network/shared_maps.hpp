// Hands maps between the handles of Level and Map and a pass of the C++ network, so that neither builds them again.
#pragma once

#include <ATen/ops/from_blob.h>

#include "../maps/held_map.hpp"
#include "layers.hpp"

namespace kernels_torch {

/// A map between two of a network's levels.
struct named_map {
  kernels::map_kind kind;
  std::int64_t in, out;
  kernels::conv_window window;
};

/// Nothing if the handle holds no map that this queue can read. `kept` gets the tensors that the result points into.
inline std::optional<kernels::network_map> map_of_handle(const operation& op, const at::Tensor& source,
                                                         const at::Tensor& handle, tensors& kept) {
  const auto held = attached<held_map>(handle);
  if (held == nullptr || held->queue != work_queue(handle.device())) return {};
  kernels::network_map made = {held->links};
  if (held->array != source.const_data_ptr()) made.links.neighbors = nullptr;
  if (made.links.neighbors == nullptr && made.links.kind != kernels::map_kind::submanifold) return {};
  made.links.out.distinct = made.links.out.distinct || held->repeats.report.says_none();
  const at::Tensor plan =
      held->plan.defined() ? held->plan : held->later.plan.use([](const at::Tensor& own) { return own; });
  if (plan.defined() && plan.is_cuda()) made.plan = take_up(op, made.links.plan_call(), plan);
  kept.insert(kept.end(), {source, handle, plan});
  return made;
}

/// Handles for what a pass has made. Its maps stay in `storage`.
class shared_maps {
 public:
  shared_maps(const operation& op, std::span<const kernels::sparse_level> levels,
              std::span<const kernels::network_map> maps, tensors storages, std::map<std::int64_t, held_level> known)
      : op_(op), levels_(levels), maps_(maps), storages_(std::move(storages)), held_(std::move(known)) {}

  /// A level is small, so it gets a copy, and keeps no pass alive.
  const held_level& level(std::int64_t index) {
    if (const auto found = held_.find(index); found != held_.end()) return found->second;
    const kernels::sparse_level& own = levels_[index];
    const at::Tensor coords = empty_indices({own.rows, 4}, storages_[0]).copy_(within(own.coords, {own.rows, 4}));
    return held_.emplace(index, held_level{coords, own.distinct}).first->second;
  }

  /// Its neighbours, if they are wanted, and its handle.
  std::pair<at::Tensor, at::Tensor> map(const named_map& name, bool with_neighbors) {
    const auto same_size = [](kernels::size3 a, kernels::size3 b) { return a.x == b.x && a.y == b.y && a.z == b.z; };
    const auto found = std::ranges::find_if(maps_, [&](const kernels::network_map& each) {
      const kernels::level_map& links = each.links;
      const kernels::conv_window &own = links.window, &wanted = name.window;
      const bool same_window = same_size(own.kernel, wanted.kernel) && same_size(own.stride, wanted.stride) &&
                               same_size(own.padding, wanted.padding) && same_size(own.dilation, wanted.dilation) &&
                               own.transposed == wanted.transposed;
      return links.kind == name.kind && links.in.coords == levels_[name.in].coords &&
             links.out.coords == levels_[name.out].coords && (same_window || name.kind == kernels::map_kind::inverse);
    });
    TORCH_INTERNAL_ASSERT(found != maps_.end());
    const kernels::level_map& links = found->links;
    held_map made = map_between(name.kind, level(name.in), level(name.out), links.taps, links.window, true);
    made.links.out.distinct = links.out.distinct;
    if (made.links.shares_repeats()) {
      made.repeats.first_rows = within(links.out.first_rows, {links.out.rows});
      made.links.out.first_rows = links.out.first_rows;
    }
    if (const auto& plan = found->plan; plan && plan->storage().bytes > 0) {
      made.links.halos = plan->has_halos();
      made.plan = within(static_cast<const std::uint8_t*>(plan->storage().data),
                         {static_cast<std::int64_t>(plan->storage().bytes)});
    }
    at::Tensor neighbors;
    if (with_neighbors && links.neighbors != nullptr) {
      neighbors = within(links.neighbors, {links.out.rows, links.taps});
      made.array = made.links.neighbors = links.neighbors;
    } else if (with_neighbors) {
      neighbors = new_neighbors(made);
      kernels::neighbor_map_args call = made.links.submanifold_call();
      call.first_rows = nullptr;
      op_.run(call);
    }
    return {neighbors, handle_of(made, storages_[0])};
  }

 private:
  /// The array is in the pass's own storage, or in a tensor that it was given.
  template <class Value>
  [[nodiscard]] at::Tensor within(const Value* data, at::IntArrayRef sizes) const {
    const auto* place = reinterpret_cast<const char*>(data);
    const auto found = std::ranges::find_if(storages_, [&](const at::Tensor& each) {
      const auto* first = each.defined() ? static_cast<const char*>(each.const_data_ptr()) : nullptr;
      return first != nullptr && std::less_equal()(first, place) && std::less()(place, first + each.nbytes());
    });
    TORCH_INTERNAL_ASSERT(found != storages_.end());
    // Not a view, whose offset torch.compile would guard.
    return at::for_blob(const_cast<Value*>(data), sizes)
        .deleter([owner = *found](void*) {})
        .options(found->options().dtype(dtype_of<Value>()))
        .target_device(found->device())
        .make_tensor();
  }

  const operation& op_;
  std::span<const kernels::sparse_level> levels_;
  std::span<const kernels::network_map> maps_;
  tensors storages_;
  std::map<std::int64_t, held_level> held_;
};

}  // namespace kernels_torch
