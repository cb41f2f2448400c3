// The rules of fold_batch_norm's arguments, for both executors.
#pragma once

#include <kernels/neighbor_map/detail/validate.hpp>
#include <kernels/sparse_conv/args.hpp>

namespace kernels::detail::sparse_conv {

template <class T>
checker validate(const fold_batch_norm_args<T>& args) {
  checker check("fold_batch_norm");
  check.size("channels", args.channels, 0, neighbor_map::max_channels);
  check.not_negative("eps", args.eps);
  const extent row = {.cols = args.channels};
  check.reads("mean", args.mean, row);
  check.reads("variance", args.variance, row);
  check.reads_optional("gamma", args.gamma, row);
  check.reads_optional("beta", args.beta, row);
  check.writes("scale", args.scale, row);
  check.writes("shift", args.shift, row);
  return check;
}

}  // namespace kernels::detail::sparse_conv
