// What this GPU can do at best, measured once per run.
#pragma once

namespace kernels::support {

/// Bytes read plus bytes written per second, by a 512 MiB device-to-device copy.
double copy_bandwidth();

/// Operations per second of cuBLAS on random fp16 matrices of 8192 x 8192, with sums in float.
double cublas_flops();

}  // namespace kernels::support
