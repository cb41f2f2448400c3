// What this GPU can do at best, measured once per run.
#pragma once

namespace kernels::support {

/// Bytes read plus bytes written per second, by a kernel that copies 512 MiB.
double copy_bandwidth();

/// Operations per second of cuBLAS on a random fp16 product of 8192 x 4096 x 4096, with sums in float.
double cublas_flops();

/// Leaves a multiprocessor room for only as many of the mma kernels' blocks as the 99 KB of an RTX 4090 hold, or lifts
/// that limit.
void limit_shared_memory(bool limited);

}  // namespace kernels::support
