// Spellings that differ between a CUDA compiler and a plain C++ one.
#pragma once

#ifdef __CUDACC__
#define KERNELS_HOST_DEVICE __host__ __device__
#define KERNELS_DEVICE __device__ __forceinline__
#else
#define KERNELS_HOST_DEVICE
#endif

// For what calls the CUDA runtime and cannot be static. Each shared library may link a runtime of its own, which knows
// only that library's kernels, so one must never run another's copy of such code.
#ifdef __GNUC__
#define KERNELS_PER_LIBRARY __attribute__((visibility("hidden")))
#else
#define KERNELS_PER_LIBRARY
#endif

// For host code that many checks share, which would take long to compile into each of them.
#ifdef __GNUC__
#define KERNELS_OUT_OF_LINE __attribute__((noinline))
#else
#define KERNELS_OUT_OF_LINE
#endif

// The architecture being compiled, as 750, 800, ...; 0 in host code.
#ifdef __CUDA_ARCH__
#define KERNELS_ARCH __CUDA_ARCH__
#else
#define KERNELS_ARCH 0
#endif
