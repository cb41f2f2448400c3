// Devices as the library sees them, from their data sheets, to test the choice of kernels without a GPU.
#pragma once

#include <array>

#include <kernels/detail/host/device_traits.hpp>

namespace kernels::support {

inline constexpr int kib = 1024, mib = 1024 * kib;

inline constexpr detail::instruction_set ampere = {.mma = true};
inline constexpr detail::instruction_set ada = {.mma = true, .e4m3 = true};
inline constexpr detail::instruction_set hopper = {.mma = true, .clusters = true, .wgmma = true, .e4m3 = true};
inline constexpr detail::instruction_set blackwell = {.mma = true, .clusters = true, .e4m3 = true};

// Instructions, capability, multiprocessors, L2, shared memory of a block and of a multiprocessor, and its threads.
inline constexpr detail::device_traits t4 = {{}, 75, 40, 4 * mib, 64 * kib, 64 * kib, 1024};
inline constexpr detail::device_traits a100 = {ampere, 80, 108, 40 * mib, 163 * kib, 164 * kib, 2048};
inline constexpr detail::device_traits rtx3090 = {ampere, 86, 82, 6 * mib, 99 * kib, 100 * kib, 1536};
inline constexpr detail::device_traits rtx4090 = {ada, 89, 128, 72 * mib, 99 * kib, 100 * kib, 1536};
inline constexpr detail::device_traits h100 = {hopper, 90, 132, 50 * mib, 227 * kib, 228 * kib, 2048};
inline constexpr detail::device_traits b200 = {blackwell, 100, 148, 126 * mib, 227 * kib, 228 * kib, 2048};
inline constexpr detail::device_traits rtx5090 = {blackwell, 120, 170, 96 * mib, 99 * kib, 100 * kib, 1536};

inline constexpr std::array known_devices = {t4, a100, rtx3090, rtx4090, h100, b200, rtx5090};

}  // namespace kernels::support
