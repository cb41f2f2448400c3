// The rules that the family's calls share.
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

template <class Args>
std::int64_t total_tokens(const Args& args) {
  return args.offsets != nullptr ? std::int64_t{args.shape.tokens} : args.shape.sequences * args.shape.tokens;
}

/// The call reads it if T is const, and else writes it.
template <class T>
void check_array(checker& check, const char* name, T* data, extent shape) {
  if constexpr (std::is_const_v<T>) {
    check.reads(name, data, shape);
  } else {
    check.writes(name, data, shape);
  }
}

/// An array that is given in the tokens' type, or else in float.
template <class T, class Float>
void check_one_of(checker& check, std::array<const char*, 2> names, T* elements, Float* floats, extent shape,
                  bool required = false) {
  if (elements != nullptr && floats != nullptr)
    check.fail(errc::invalid_argument, names[1], "must be null beside ", names[0]);
  if (floats != nullptr) {
    check_array(check, names[1], floats, shape);
  } else if (elements != nullptr || required) {
    check_array(check, names[0], elements, shape);
  }
}

template <class T>
void check_parts(checker& check, const recurrent_state_shape& shape, std::int64_t tokens,
                 std::array<const char*, 3> names, std::array<T*, 3> data, const char* strides_name,
                 const qkv_strides& strides) {
  const std::array<extent, 3> extents = {
      {{tokens, shape.q_dim, strides.q}, {tokens, shape.k_dim, strides.k}, {tokens, shape.v_dim, strides.v}}};
  for (std::size_t i = 0; i < 3; ++i) {
    check.stride(strides_name, extents[i].stride, extents[i].cols);
    check_array(check, names[i], data[i], extents[i]);
  }
}

}  // namespace kernels::detail::recurrent_state
