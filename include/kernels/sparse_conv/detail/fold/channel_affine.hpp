// Folds a channel's bias and the norms after it into one scale and one shift, on the host or the device.
#pragma once

#include <cmath>

#include <kernels/detail/portability.hpp>

namespace kernels::detail::sparse_conv {

/// x * scale + shift. Each step applies one more operation to that result.
struct channel_affine {
  double scale = 1, shift = 0;

  KERNELS_HOST_DEVICE void normalise(double mean, double variance, double eps) {
    shift -= mean;
    multiply_and_add(1 / sqrt(variance + eps), 0);
  }

  KERNELS_HOST_DEVICE void multiply_and_add(double gamma, double beta) {
    scale *= gamma;
    shift = shift * gamma + beta;
  }
};

}  // namespace kernels::detail::sparse_conv
