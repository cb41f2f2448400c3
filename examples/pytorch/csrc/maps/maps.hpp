// Building a map together with its facts.
#pragma once

#include <cstdint>

#include "coords.hpp"

namespace kernels_torch {

/// The facts of a map whose rows are at `coords`. If rows are to share their neighbours, it has room for `first_rows`.
inline map_facts new_facts(std::int64_t in_rows, const at::Tensor& coords, bool share_repeats) {
  const bool shared = share_repeats && !is_distinct(coords);
  return {.in_rows = in_rows,
          .queue = work_queue(coords.device()),
          .first_rows = shared ? empty_indices({coords.size(0)}, coords) : at::Tensor()};
}

template <class Args>
void run_map(const operation& op, Args args, const at::Tensor& neighbors, map_facts& facts) {
  args.neighbors = neighbors.mutable_data_ptr<std::int32_t>();
  if (!facts.first_rows.defined()) return op.run(args);
  const at::Tensor count = empty_indices({1}, neighbors);
  args.on_repeat = kernels::repeat_rule::shared;
  args.first_rows = facts.first_rows.mutable_data_ptr<std::int32_t>();
  args.duplicate_rows = count.mutable_data_ptr<std::int32_t>();
  op.run(args);
  // Each replay of a CUDA graph may have another count.
  if (facts.queue && !facts.queue->is_captured()) facts.repeated_rows.send(count);
}

/// Completes `facts`.
inline at::Tensor submanifold_neighbors(const operation& op, const at::Tensor& coords, at::IntArrayRef kernel,
                                        at::IntArrayRef dilation, map_facts& facts) {
  const cells given(op, "coords", coords);
  const kernels::neighbor_map_args args = {.rows = given.rows(),
                                           .coords = given.data(),
                                           .kernel = given.per_axis("kernel", kernel),
                                           .dilation = given.per_axis("dilation", dilation)};
  at::Tensor neighbors = empty_indices({given.rows(), taps_of(op, kernel)}, coords);
  run_map(op, args, neighbors, facts);
  facts.in_rows = given.rows();
  facts.symmetric = true;
  if (facts.queue) facts.out_places = given.packed();
  return neighbors;
}

}  // namespace kernels_torch
