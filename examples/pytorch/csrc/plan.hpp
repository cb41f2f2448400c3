// A plan as a tensor, so that autograd and torch.compile can carry it.
#pragma once

#include <kernels/sparse_conv.hpp>

#include "binding.hpp"

namespace kernels_torch {

/// Builds the plan of `neighbors` in `storage`, or takes up the one that is there.
kernels::sparse_conv_plan plan_in(const operation& op, const at::Tensor& storage, const at::Tensor& neighbors,
                                  bool already_built);

}  // namespace kernels_torch
