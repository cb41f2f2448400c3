// How the causal convolution shares its tokens among blocks. Plain host code.
#pragma once

#include <array>

#include <kernels/detail/host/device_traits.hpp>

namespace kernels::detail::recurrent_state {

inline constexpr int causal_threads = 128;
inline constexpr int causal_resident = 4;  // the launch bound of both passes
inline constexpr int causal_run = 4;       // channels

/// A block that takes more tokens reuses its weights more, which pays once there is work enough to fill the device.
/// The load is the number of blocks that a multiprocessor would get if each took one token.
struct causal_tuning {
  int from_capability;
  int load_for_four_sequences = 16;  ///< from which a decoding thread takes four sequences, and not one
  int load_for_long_chunks = 512;
  int short_chunk = 16, long_chunk = 64;  ///< tokens
};

/// Measured on an H100.
inline constexpr std::array causal_table = {causal_tuning{.from_capability = 75}};

}  // namespace kernels::detail::recurrent_state
