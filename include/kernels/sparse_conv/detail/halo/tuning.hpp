// How the kernels over halos share out a block's memory. Plain host code.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include <kernels/sparse_conv/detail/halo/layout.hpp>
#include <kernels/sparse_conv/detail/layer.hpp>

namespace kernels::detail::sparse_conv {

/// The output channels that the convolution is compiled for. With mma.sync it has only the first.
inline constexpr std::array halo_widths = {32, 64, 96};

inline int halo_columns(const conv_shape& shape) { return round_up(shape.out_channels, halo_widths.front()); }

inline constexpr int halo_fillers = 3 * warp_size;
inline constexpr int halo_stages = 4, most_weight_stages = 8;
inline constexpr int stage_control_bytes = 512, weight_control_bytes = 128;
inline constexpr int output_list_bytes = patch_rows * sizeof(std::int32_t);
inline constexpr int most_stage_bytes = 4 * most_halo_taps * list_bytes + most_slots * slot_bytes + output_list_bytes;

/// What the fillers know of two parts.
KERNELS_HOST_DEVICE constexpr int request_bytes(bool grads) { return grads ? 8192 : 6656; }

KERNELS_HOST_DEVICE constexpr int halo_consumer_warps(bool wgmma) { return wgmma ? patch_groups : patch_groups / 2; }

/// The convolution's shared memory, in order: the weights, the fillers' requests and region, the barriers, and the
/// epilogue's terms.
struct halo_memory {
  int columns = 0;
  int weight_stages = 0, stage_taps = 0;  ///< 0 if all the weights stay
  int weight_bytes = 0, region_bytes = 0;

  [[nodiscard]] KERNELS_HOST_DEVICE int control_offset() const {
    return weight_bytes + request_bytes(false) + region_bytes;
  }
  [[nodiscard]] KERNELS_HOST_DEVICE int terms_offset() const {
    return control_offset() + stage_control_bytes + weight_control_bytes;
  }
  [[nodiscard]] int bytes() const { return terms_offset() + 8 * columns; }
};

/// The weights stay if they leave room for two usual halos. If not, they get what two of the largest leave, or at least
/// a few taps.
inline halo_memory halo_memory_for(const conv_shape& shape, int shared_bytes) {
  const int columns = halo_columns(shape);
  halo_memory memory = {.columns = columns};
  const int room = shared_bytes - memory.bytes(), tap_bytes = columns * slot_bytes;
  std::int64_t taps = std::int64_t{ceil_div(shape.in_channels, slot_channels)} * shape.taps;
  if (taps * tap_bytes > room - most_stage_bytes * 3 / 2) {
    const int fitting = std::max((room - 2 * most_stage_bytes) / tap_bytes, columns == halo_widths[0] ? 6 : 3);
    memory.stage_taps = std::min(fitting < 12 ? ceil_div(fitting, 3) : fitting / 4, 9);
    memory.weight_stages = std::min(fitting / memory.stage_taps, most_weight_stages);
    taps = memory.weight_stages * memory.stage_taps;
  }
  memory.weight_bytes = static_cast<int>(taps) * tap_bytes;
  memory.region_bytes = (room - memory.weight_bytes) / 512 * 512;
  return memory;
}

/// Of the arranged weights.
inline std::int64_t halo_weight_count(const conv_shape& shape) {
  return std::int64_t{round_up(shape.in_channels, slot_channels)} * shape.taps * halo_columns(shape);
}

inline int halo_blocks(std::int64_t rows, const device_traits& device) {
  return static_cast<int>(std::min<std::int64_t>(ceil_div(rows, patch_rows), device.multiprocessors));
}

inline int halo_shared_bytes(const conv_shape& shape, const device_traits& device) {
  return std::min(shape.most_shared_bytes > 0 ? shape.most_shared_bytes : INT32_MAX, device.shared_bytes) / 1024 * 1024;
}

/// e4m3 would need more registers, to bank its sums.
constexpr bool fills_slots(element_format format) {
  return is_16_bit_format(format) || format == element_format::int8_pair;
}

/// What both the convolution and the weight gradient need.
inline bool can_read_halos(const conv_shape& shape, const device_traits& device) {
  return shape.halos && fills_slots(shape.format) && has_mma(shape, device) && can_align(shape) &&
         shape.out_channels > 0;
}

inline bool can_run_halos(sparse_conv_path path, const conv_shape& shape, const device_traits& device) {
  const bool wgmma = path == sparse_conv_path::halo_wgmma;
  return can_read_halos(shape, device) && shape.may_copy && halo_weight_count(shape) <= INT32_MAX / 2 &&
         (!wgmma || device.instructions.wgmma) && shape.out_channels <= (wgmma ? halo_widths.back() : halo_widths[0]);
}

inline bool can_run_halo_grad(const conv_shape& shape, const device_traits& device) {
  return can_read_halos(shape, device) && std::max(shape.in_channels, shape.out_channels) <= slot_channels;
}

}  // namespace kernels::detail::sparse_conv
