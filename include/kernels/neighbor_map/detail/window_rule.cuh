// Which cells the taps of a conv_window join, on the device.
#pragma once

#include <cstdint>

#include <kernels/neighbor_map/detail/table/search.cuh>
#include <kernels/neighbor_map/strided_args.hpp>

namespace kernels::detail::neighbor_map {

/// One axis, between a coarse cell and a fine one. A function returns false if there is no such cell in int32.
struct axis_rule {
  int kernel;
  std::int64_t stride, padding, dilation;

  /// For a multiple of the stride.
  KERNELS_DEVICE std::int64_t divided(std::int64_t cell) const { return stride == 2 ? cell >> 1 : cell / stride; }

  KERNELS_DEVICE bool fine_of(std::int32_t coarse, int k, std::int32_t& fine) const {
    const std::int64_t wide = coarse * stride - padding + k * dilation;
    fine = static_cast<std::int32_t>(wide);
    return fine == wide;
  }

  KERNELS_DEVICE bool coarse_of(std::int32_t fine, int k, std::int32_t& coarse) const {
    const std::int64_t scaled = fine + padding - k * dilation;
    coarse = static_cast<std::int32_t>(divided(scaled));
    return coarse * stride == scaled;
  }
};

struct window_rule {
  axis_rule x, y, z;
  bool transposed;

  explicit window_rule(const conv_window& window)
      : x(on(window, &size3::x)), y(on(window, &size3::y)), z(on(window, &size3::z)), transposed(window.transposed) {}

  static axis_rule on(const conv_window& window, integer size3::* axis) {
    return {static_cast<int>(window.kernel.*axis), window.stride.*axis, window.padding.*axis, window.dilation.*axis};
  }

  [[nodiscard]] KERNELS_HOST_DEVICE int taps() const { return x.kernel * y.kernel * z.kernel; }

  KERNELS_DEVICE bool output_of(const axis_rule& axis, std::int32_t in, int k, std::int32_t& out) const {
    return transposed ? axis.fine_of(in, k, out) : axis.coarse_of(in, k, out);
  }

  KERNELS_DEVICE bool input_of(const voxel& out, int tap, voxel& in) const {
    const auto along = [&](const axis_rule& axis, std::int32_t from, int k, std::int32_t& to) {
      return transposed ? axis.coarse_of(from, k, to) : axis.fine_of(from, k, to);
    };
    in.batch = out.batch;
    return along(x, out.x, tap / z.kernel / y.kernel, in.x) && along(y, out.y, tap / z.kernel % y.kernel, in.y) &&
           along(z, out.z, tap % z.kernel, in.z);
  }
};

}  // namespace kernels::detail::neighbor_map
