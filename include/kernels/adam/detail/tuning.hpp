// Which kernel takes a step. Plain host code.
#pragma once

#include <cstdint>

namespace kernels::detail::adam {

/// A correction beside compact moments is the usual case, and so is no extra.
template <class Args>
bool has_extras(const Args& args) {
  return args.max_exp_avg_sq != nullptr || args.master != nullptr || args.lr_scale != nullptr ||
         args.row_steps != nullptr || (args.correction != nullptr && args.moments == nullptr);
}

/// Whether the dense kernel can take the tensor. It takes a list if it can take all of it.
template <class Args>
bool is_dense(const Args& args) {
  constexpr std::int64_t most = std::int64_t{1} << 38;  // whose blocks fit in one launch
  return args.count < most && !has_extras(args) && args.visible == nullptr && !args.options.skip_zero_grad;
}

/// Whether the rows kernel is for the tensor. Wider rows are skipped as well by whole warps, which move vectors.
template <class Args>
bool has_narrow_rows(const Args& args) {
  constexpr std::int64_t widest = 256, most = std::int64_t{1} << 38;
  return args.visible != nullptr && args.row_width <= widest && args.count < most && !args.options.skip_zero_grad;
}

}  // namespace kernels::detail::adam
