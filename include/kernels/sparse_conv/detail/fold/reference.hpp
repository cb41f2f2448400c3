// Folding a BatchNorm on the CPU.
#pragma once

#include <cmath>
#include <cstdint>

#include <kernels/sparse_conv/detail/fold/validate.hpp>

namespace kernels {

template <element T>
status fold_batch_norm(cpu_reference, const fold_batch_norm_args<T>& args) {
  using namespace detail;
  using namespace detail::sparse_conv;
  if (const auto check = validate(args); !check.ok()) return check.result();
  for (std::int64_t c = 0; c < args.channels; ++c) {
    const double gamma = args.gamma != nullptr ? to_compute(args.gamma[c]) : 1;
    const double beta = args.beta != nullptr ? to_compute(args.beta[c]) : 0;
    const double scale = gamma / std::sqrt(to_compute(args.variance[c]) + args.eps);
    args.scale[c] = static_cast<compute_t<T>>(scale);
    args.shift[c] = static_cast<compute_t<T>>(beta - to_compute(args.mean[c]) * scale);
  }
  return {};
}

}  // namespace kernels
