#pragma once

#include <cuda_runtime.h>

#include <stdexcept>

namespace kernels::support {

inline void cuda_check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

}  // namespace kernels::support
