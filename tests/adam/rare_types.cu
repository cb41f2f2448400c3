// Mixes of types that the tests use and kernels::compiled lacks, added as a user would add them.
#include <cuda_fp16.h>

#include <kernels/adam.cuh>
#include <kernels/compiled.cuh>

KERNELS_COMPILE(kernels::adam_args<float, __half, kernels::bfloat16>);
KERNELS_COMPILE(kernels::adam_args<__half, __half, __half>);
