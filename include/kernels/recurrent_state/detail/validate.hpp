// The rules that the state update and the causal convolution share.
#pragma once

#include <array>
#include <cstdint>
#include <type_traits>

#include <kernels/detail/host/checker.hpp>
#include <kernels/recurrent_state/args.hpp>
#include <kernels/recurrent_state/detail/parts.hpp>

namespace kernels::detail::recurrent_state {

inline checker check_recurrent_shape(const char* call, const recurrent_state_shape& shape) {
  constexpr std::int64_t max_dim = 1 << 28;
  checker check(call);
  check.size("shape.sequences", shape.sequences, 0, INT32_MAX - 1);
  check.size("shape.tokens", shape.tokens, 0, INT32_MAX);
  check.size("shape.history", shape.history, 0, 1 << 20);
  check.size("shape.q_dim", shape.q_dim, 0, max_dim);
  check.size("shape.k_dim", shape.k_dim, 0, max_dim);
  check.size("shape.v_dim", shape.v_dim, 0, max_dim);
  return check;
}

/// Reads the three if T is const, else writes them.
template <class T>
void check_parts(checker& check, const recurrent_state_shape& shape, std::int64_t tokens,
                 std::array<const char*, 3> names, std::array<T*, 3> data, const char* strides_name,
                 const qkv_strides& strides) {
  const std::array<extent, 3> extents = {
      {{tokens, shape.q_dim, strides.q}, {tokens, shape.k_dim, strides.k}, {tokens, shape.v_dim, strides.v}}};
  for (std::size_t i = 0; i < 3; ++i) {
    check.stride(strides_name, extents[i].stride, extents[i].cols);
    if constexpr (std::is_const_v<T>) {
      check.reads(names[i], data[i], extents[i]);
    } else {
      check.writes(names[i], data[i], extents[i]);
    }
  }
}

}  // namespace kernels::detail::recurrent_state
