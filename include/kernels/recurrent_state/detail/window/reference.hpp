// The state update on the CPU, a channel's window at a time.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include <kernels/recurrent_state/detail/window/validate.hpp>

namespace kernels {

template <element T>
status recurrent_state_forward(cpu_reference, const recurrent_state_forward_args<T>& args) {
  using namespace detail::recurrent_state;
  if (const auto check = validate(args); !check.ok()) return check.result();
  const auto x = parts_of(args.shape, args.q, args.k, args.v, args.strides);
  const std::int64_t tokens = args.shape.tokens;
  const std::int64_t history = args.shape.history;
  for (std::int64_t s = 0, row = 0; s < args.shape.sequences; ++s) {
    for (int c = 0; c < channel_count(args.shape); ++c, ++row) {
      T* window = args.conv_x + row * (history + tokens);
      std::copy_n(args.state_in + row * history, history, window);
      for (std::int64_t t = 0; t < tokens; ++t) window[history + t] = x.channel(c)[s * tokens + t];
      std::copy_n(window + tokens, history, args.state_out + row * history);
    }
  }
  return {};
}

template <element T>
status recurrent_state_backward(cpu_reference, const recurrent_state_backward_args<T>& args) {
  using namespace detail::recurrent_state;
  if (const auto check = validate(args); !check.ok()) return check.result();
  const auto dx = parts_of(args.shape, args.d_q, args.d_k, args.d_v, args.strides);
  const std::int64_t tokens = args.shape.tokens;
  const std::int64_t history = args.shape.history;
  std::vector<T> window;
  for (std::int64_t s = 0, row = 0; s < args.shape.sequences; ++s) {
    for (int c = 0; c < channel_count(args.shape); ++c, ++row) {
      window.assign(args.d_conv_x + row * (history + tokens), args.d_conv_x + (row + 1) * (history + tokens));
      for (std::int64_t h = 0; args.d_state_out != nullptr && h < history; ++h) {
        const double own = to_compute(window[tokens + h]);
        window[tokens + h] = round_to<T>(own + to_compute(args.d_state_out[row * history + h]));
      }
      std::copy_n(window.begin(), history, args.d_state_in + row * history);
      for (std::int64_t t = 0; t < tokens; ++t) dx.channel(c)[s * tokens + t] = window[history + t];
    }
  }
  return {};
}

}  // namespace kernels
