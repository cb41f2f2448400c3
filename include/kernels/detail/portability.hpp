// Spellings that differ between a CUDA compiler and a plain C++ one.
#pragma once

#ifdef __CUDACC__
#define KERNELS_HOST_DEVICE __host__ __device__
#define KERNELS_DEVICE __device__ __forceinline__
#else
#define KERNELS_HOST_DEVICE
#endif

// The architecture being compiled, as 750, 800, ...; 0 in host code.
#ifdef __CUDA_ARCH__
#define KERNELS_ARCH __CUDA_ARCH__
#else
#define KERNELS_ARCH 0
#endif
