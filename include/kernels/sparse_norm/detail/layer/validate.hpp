// The rules of LayerNorm's arguments, for both executors.
#pragma once

#include <kernels/sparse_norm/detail/validate.hpp>

namespace kernels::detail::sparse_norm {

template <class T, class W>
checker validate(const layer_norm_forward_args<T, W>& args) {
  checker check = validate_norm("layer_norm_forward", args);
  check.enumerator("kind", args.kind, layer_norm_kind::rms);
  check.stride("output_stride", args.output_stride, args.channels);
  check.writes("output", args.output, {args.rows, args.channels, args.output_stride}, {"input"});
  return check;
}

template <class T, class W>
checker validate(const layer_norm_backward_args<T, W>& args) {
  checker check = validate_norm("layer_norm_backward", args);
  check.enumerator("kind", args.kind, layer_norm_kind::rms);
  check_gradients(check, args);
  return check;
}

}  // namespace kernels::detail::sparse_norm
