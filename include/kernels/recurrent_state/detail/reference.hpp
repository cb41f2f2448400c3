// What the references of the causal convolution and the delta rule share. No kernel uses it.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include <kernels/recurrent_state/detail/parts.hpp>

namespace kernels::detail::recurrent_state {

struct reference_sequence {
  std::int64_t first, count;  ///< tokens

  template <class Args>
  reference_sequence(const Args& args, std::int64_t s) {
    const auto offset = [&](std::int64_t i) {
      return args.offsets == nullptr ? i * args.shape.tokens
                                     : std::clamp<std::int64_t>(args.offsets[i], 0, args.shape.tokens);
    };
    first = offset(s);
    count = std::max<std::int64_t>(offset(s + 1) - first, 0);
  }
};

inline double reference_sigmoid(double z) { return 1 / (1 + std::exp(-z)); }

template <class Entry>
std::int64_t entry_or(const Entry* array, std::int64_t index, std::int64_t absent) {
  return array != nullptr ? array[index] : absent;
}

/// From the array that is given; `absent` if neither is.
template <class T>
double parameter_or(const T* elements, const float* floats, std::int64_t index, double absent = 0) {
  return floats != nullptr ? floats[index] : elements != nullptr ? to_compute(elements[index]) : absent;
}

template <class Args, class T>
void zero_other_tokens(const Args& args, const token_parts<T>& parts) {
  if (!args.zero_other_tokens || args.offsets == nullptr) return;
  for (std::int64_t t = 0; t < args.shape.tokens; ++t) {
    if (t >= args.offsets[0] && t < args.offsets[args.shape.sequences]) continue;
    for (int c = 0; c < parts.channels(); ++c) parts.channel(c, 0, 0)[t] = round_to<T>(0.0);
  }
}

}  // namespace kernels::detail::recurrent_state
