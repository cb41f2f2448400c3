// The rules of the state update's arguments, for every executor.
#pragma once

#include <cstdint>

#include <kernels/recurrent_state/detail/validate.hpp>

namespace kernels::detail::recurrent_state {

template <class T>
checker validate(const recurrent_state_forward_args<T>& args) {
  const recurrent_state_shape& shape = args.shape;
  checker check = check_recurrent_shape("recurrent_state_forward", shape);
  if (!check.ok()) return check;
  const std::int64_t rows = shape.sequences * channel_count(shape);
  check.reads("state_in", args.state_in, {rows, shape.history});
  check_parts<const T>(check, shape, shape.sequences * shape.tokens, {"q", "k", "v"}, {args.q, args.k, args.v},
                       "strides", args.strides);
  check.writes("conv_x", args.conv_x, {rows, shape.history + shape.tokens});
  check.writes("state_out", args.state_out, {rows, shape.history}, {"state_in"});
  return check;
}

template <class T>
checker validate(const recurrent_state_backward_args<T>& args) {
  const recurrent_state_shape& shape = args.shape;
  checker check = check_recurrent_shape("recurrent_state_backward", shape);
  if (!check.ok()) return check;
  const std::int64_t rows = shape.sequences * channel_count(shape);
  check.reads("d_conv_x", args.d_conv_x, {rows, shape.history + shape.tokens});
  check.reads_optional("d_state_out", args.d_state_out, {rows, shape.history});
  check.writes("d_state_in", args.d_state_in, {rows, shape.history}, {"d_state_out"});
  check_parts<T>(check, shape, shape.sequences * shape.tokens, {"d_q", "d_k", "d_v"}, {args.d_q, args.d_k, args.d_v},
                 "strides", args.strides);
  return check;
}

}  // namespace kernels::detail::recurrent_state
