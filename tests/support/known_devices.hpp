// Devices as the library sees them, from their data sheets, to test the choice of kernels without a GPU.
#pragma once

#include <array>

#include <kernels/detail/host/device_traits.hpp>

namespace kernels::support {

inline constexpr int kib = 1024, mib = 1024 * kib;

// Instructions, capability, multiprocessors, L2, shared memory of a block and of a multiprocessor, and its threads.
inline constexpr detail::device_traits t4 = {detail::instruction_set::sm75, 75, 40, 4 * mib, 64 * kib, 64 * kib, 1024};
inline constexpr detail::device_traits a100 = {
    detail::instruction_set::sm80, 80, 108, 40 * mib, 163 * kib, 164 * kib, 2048};
inline constexpr detail::device_traits rtx3090 = {
    detail::instruction_set::sm80, 86, 82, 6 * mib, 99 * kib, 100 * kib, 1536};
inline constexpr detail::device_traits rtx4090 = {
    detail::instruction_set::sm80, 89, 128, 72 * mib, 99 * kib, 100 * kib, 1536};
inline constexpr detail::device_traits h100 = {
    detail::instruction_set::sm90a, 90, 132, 50 * mib, 227 * kib, 228 * kib, 2048};

inline constexpr std::array known_devices = {t4, a100, rtx3090, rtx4090, h100};

}  // namespace kernels::support
