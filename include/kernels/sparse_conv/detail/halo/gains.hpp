// What halos gain, and so where they are built and used. Plain host code.
//
// Costs are in microseconds of an H100, for a million rows of a scanned surface and a 3x3x3 window. Only their
// ratios matter, so other GPUs scale just the rows, by their number of multiprocessors.
#pragma once

#include <algorithm>
#include <array>

#include <kernels/sparse_conv/detail/halo/tuning.hpp>

namespace kernels::detail::sparse_conv {

struct halo_gain_tuning {
  int from_capability;
  /// A slice of 32 inputs over halos, for each of halo_widths; 0 where tiles are as fast. Half a slice costs less.
  std::array<double, halo_widths.size()> slice = {};
  double half_slice = 0.8;
  std::array<double, halo_widths.size()> step = {245, 262, 285};  ///< over tiles, for each 64 inputs
  std::array<double, 2> narrow = {119, 178};                      ///< likewise for up to 16 or 32, and 32 outputs
  double half_sectors = 1.12;  ///< by which a step costs more if every other row starts in the middle of a sector
  double narrow_grad_gain = 110, wgmma_grad_gain = 45;  ///< of the weight gradient; wgmma's for over 16 channels
  double depthwise_gain = 45;  ///< for each 32 channels. Shuffled rows gain three times as much
  double build = 165;          ///< the rest of a plan takes about as long

  /// These do not grow with the rows. Halos come in whole rounds of blocks, and start with longer chains of loads.
  double slice_start = 1, streamed_slice_start = 6, narrow_grad_start = 2, wgmma_grad_start = 12, standby_start = 4;
  double copy_start = 2;  ///< of rows that the narrow kernel reads in place
  double build_start = 38;
  double sure_ratio = 1.35;  ///< a layer that is not so much faster may lose where halos are sparse
  double margin = 1.25;      ///< by which the layers' gains must exceed the cost of building
  int least_patches = 200;
};

/// Hopper's row was measured. Those with mma.sync are from that kernel on an H100, in as much shared memory as they
/// have. GeForce cards multiply too slowly to afford a quarter's zeros, but for the weight gradient.
inline constexpr std::array halo_gain_table = {
    halo_gain_tuning{.from_capability = 80, .slice = {125}, .half_slice = 1},  // A100
    halo_gain_tuning{.from_capability = 86},                                   // RTX 30 and 40, Orin
    halo_gain_tuning{.from_capability = 90, .slice = {94, 112, 135}, .narrow_grad_gain = 70},
    halo_gain_tuning{.from_capability = 100, .slice = {125}, .half_slice = 1},  // B200
    halo_gain_tuning{.from_capability = 120},                                   // RTX 50
};

inline sparse_conv_path best_halo_path(const device_traits& device) {
  return device.instructions.wgmma ? sparse_conv_path::halo_wgmma : sparse_conv_path::halo_mma;
}

/// The usual rows in millions, as if on an H100; 0 for too few, or for another window.
inline double halo_load(const conv_shape& shape, const device_traits& device) {
  constexpr double measured_multiprocessors = 132;
  const double rows = static_cast<double>(usual_rows_of(shape)) * measured_multiprocessors / device.multiprocessors;
  return shape.taps == most_halo_taps && rows >= row_for(halo_gain_table, device).least_patches * patch_rows
             ? rows / 1e6
             : 0;
}

struct halo_gain {
  double microseconds = 0;
  bool needs_standby = false;  ///< by tiles, for halos that are sparse
};

inline halo_gain convolution_gain(const conv_shape& shape, const device_traits& device) {
  const double load = halo_load(shape, device);
  if (load == 0 || shape.in_channels <= 8 || !can_run_halos(best_halo_path(device), shape, device)) return {};
  const halo_gain_tuning& tuning = row_for(halo_gain_table, device);
  const int width = (shape.out_channels - 1) / halo_widths.front(), slices = ceil_div(shape.in_channels, slot_channels);
  const bool ends_in_half = (shape.in_channels - 1) % slot_channels < slot_channels / 2;
  const double over_halos = tuning.slice[width] * (slices - (ends_in_half ? 1 - tuning.half_slice : 0));
  if (over_halos == 0) return {};
  const double over_tiles =
      slices == 1 && (width == 0 || ends_in_half) && is_16_bit_format(shape.format)
          ? tuning.narrow[ends_in_half ? 0 : 1] * (1 + width * 0.5)
          : tuning.step[width] * ceil_div(slices, 2) * (shape.in_channels % 16 == 8 ? tuning.half_sectors : 1);
  const bool streams = halo_memory_for(shape, halo_shared_bytes(shape, device)).weight_stages > 0;
  const bool unsure = slices > 1 && over_tiles < tuning.sure_ratio * over_halos;
  if (unsure && (!shape.may_stand_by || shape.alignment < vector_bytes)) return {};  // each kernel would copy the input
  const double start = slices * (streams ? tuning.streamed_slice_start : tuning.slice_start) +
                       (slices == 1 && shape.alignment == vector_bytes / 2 ? tuning.copy_start : 0);
  return {std::max(load * (over_tiles - over_halos) - start - (unsure ? tuning.standby_start : 0), 0.0), unsure};
}

inline double weight_grad_gain(const conv_shape& shape, const device_traits& device) {
  if (!can_run_halo_grad(shape, device)) return 0;
  const halo_gain_tuning& tuning = row_for(halo_gain_table, device);
  const double load = halo_load(shape, device);
  const bool beside_wgmma = device.instructions.wgmma && std::min(shape.in_channels, shape.out_channels) > 16;
  return std::max(beside_wgmma ? load * tuning.wgmma_grad_gain - tuning.wgmma_grad_start
                               : load * tuning.narrow_grad_gain - tuning.narrow_grad_start,
                  0.0);
}

inline double depthwise_gain(const conv_shape& shape, const device_traits& device) {
  if (!can_read_halos(shape, device) || shape.in_channels % 8 != 0) return 0;
  return halo_load(shape, device) * row_for(halo_gain_table, device).depthwise_gain * shape.in_channels / slot_channels;
}

/// It counts only the gains that hold on any scan.
inline bool halos_repay_on(const device_traits& device, const halos_repay_args& args) {
  const auto is_size = [](integer size, std::int64_t most) { return size > 0 && size <= most; };
  if (!is_size(args.rows, max_sparse_rows)) return false;
  conv_shape shape = {.rows = args.rows, .taps = most_halo_taps, .halos = true, .may_stand_by = false};
  double gain = 0;
  bool needs_plan = false;
  for (const planned_layer& layer : args.layers) {
    if (!is_size(layer.in_channels, 1 << 20) || !is_size(layer.out_channels, 1 << 20)) continue;
    shape.in_channels = static_cast<int>(layer.in_channels);
    shape.out_channels = static_cast<int>(layer.out_channels);
    needs_plan = needs_plan || !layer.depthwise;
    if (layer.depthwise) {
      gain += (layer.input_gradient ? 2 : 1) * depthwise_gain(shape, device);
      continue;
    }
    gain += convolution_gain(shape, device).microseconds;
    if (layer.weight_gradient) gain += weight_grad_gain(shape, device);
    std::swap(shape.in_channels, shape.out_channels);
    if (layer.input_gradient) gain += convolution_gain(shape, device).microseconds;
  }
  const halo_gain_tuning& tuning = row_for(halo_gain_table, device);
  return gain > tuning.margin * (needs_plan ? 1 : 2) * (tuning.build_start + tuning.build * halo_load(shape, device));
}

}  // namespace kernels::detail::sparse_conv
