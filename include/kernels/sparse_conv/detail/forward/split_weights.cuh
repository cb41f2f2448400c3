// Float weights in two parts, for the wgmma kernel, which cannot split them on their way to the tensor cores.
#pragma once

#include <cstdint>

#include <kernels/detail/device/pack.cuh>
#include <kernels/detail/host/launcher.cuh>
#include <kernels/sparse_conv/detail/two_parts.cuh>

namespace kernels::detail::sparse_conv {

/// `target` is [rows, 2, pitch]: a row's leading bits, and then its rest. Zeros follow the channels.
template <int Lazy>
static __global__ void split_weights(const float* source, std::int64_t rows, int channels, int pitch, float* target) {
  await_previous_kernel();
  for (std::int64_t i = 4 * grid_thread_index(); i < rows * pitch; i += 4 * grid_thread_count()) {
    const std::int64_t row = i / pitch;
    const auto channel = static_cast<int>(i - row * pitch);
    const auto parts = two_parts::of(load_elements<4>(source + row * channels + channel, channels - channel).word);
    store_aligned<4>(target + i + row * pitch, bit_cast<pack<float, 4>>(parts.leading));
    store_aligned<4>(target + i + (row + 1) * pitch, bit_cast<pack<float, 4>>(parts.rest));
  }
}

}  // namespace kernels::detail::sparse_conv
