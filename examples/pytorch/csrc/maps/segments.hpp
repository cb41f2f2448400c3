// The three tensors by which an operator is told its segments.
#pragma once

#include "../core/binding.hpp"

namespace kernels_torch {

struct segment_lists {
  at::Tensor segment_of, members, starts;

  auto fields() { return std::tie(segment_of, members, starts); }

  [[nodiscard]] kernels::row_segments described(const operation& op) const {
    const std::int64_t rows = segment_of.numel();
    return {.rows = rows,
            .segments = starts.numel() - 1,
            .segment_of = op.indices("segment_of", segment_of, {rows}),
            .members = op.indices("members", members, {rows}),
            .starts = op.indices("starts", starts, {starts.numel()})};
  }
};

}  // namespace kernels_torch
