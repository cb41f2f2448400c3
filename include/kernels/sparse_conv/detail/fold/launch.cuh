// Folding a BatchNorm on the GPU: a thread per channel.
#pragma once

#include <cstdint>

#include <kernels/detail/host/launcher.cuh>
#include <kernels/sparse_conv/detail/fold/channel_affine.hpp>
#include <kernels/sparse_conv/detail/fold/validate.hpp>

namespace kernels {
namespace detail::sparse_conv {

template <class T>
static __global__ void fold_channels(fold_batch_norm_args<T> args) {
  await_previous_kernel();
  const std::int64_t c = grid_thread_index();
  if (c >= args.channels) return;
  channel_affine folded;
  folded.normalise(to_compute(args.mean[c]), to_compute(args.variance[c]), args.eps);
  folded.multiply_and_add(args.gamma != nullptr ? to_compute(args.gamma[c]) : 1,
                          args.beta != nullptr ? to_compute(args.beta[c]) : 0);
  args.scale[c] = static_cast<compute_t<T>>(folded.scale);
  args.shift[c] = static_cast<compute_t<T>>(folded.shift);
}

}  // namespace detail::sparse_conv

template <element T>
static status fold_batch_norm(const gpu& executor, const fold_batch_norm_args<T>& args) {
  using namespace detail;
  using namespace detail::sparse_conv;
  const auto check = validate(args);
  if (!check.ok()) return check.result();
  auto launch = make_launcher(executor);
  launch(fold_channels<T>, thread_per_item(args.channels), args);
  return launch.result(check.call());
}

}  // namespace kernels
