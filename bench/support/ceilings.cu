#include <cublas_v2.h>

#include <stdexcept>

#include <support/ceilings.hpp>
#include <support/cuda_check.hpp>
#include <support/measure.hpp>

namespace kernels::support {

static void cublas_check(cublasStatus_t outcome) {
  if (outcome != CUBLAS_STATUS_SUCCESS) throw std::runtime_error(cublasGetStatusString(outcome));
}

// In a graph, cudaMemcpyAsync is slower than this.
static __global__ void copy_vectors(float4* target, const float4* source) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  target[i] = source[i];
}

double copy_bandwidth() {
  static const double rate = [] {
    constexpr unsigned vectors = 1U << 25;
    const auto source = random_array<compiled_gpu, float>(std::int64_t{vectors} * 4);
    const array<compiled_gpu, float4> target(vectors);
    const auto copy = [&] {
      copy_vectors<<<vectors / 256, 256, 0, stream()>>>(target, reinterpret_cast<const float4*>(source.data()));
      cuda_check(cudaGetLastError());
    };
    return 2.0 * vectors * sizeof(float4) / seconds_per_call(true, copy);
  }();
  return rate;
}

double cublas_flops() {
  static const double rate = [] {
    constexpr int m = 8192;
    constexpr int n = 4096;
    const auto a = random_array<compiled_gpu, float16>(std::int64_t{m} * n);
    const auto b = random_array<compiled_gpu, float16>(std::int64_t{n} * n, 0.01);
    const array<compiled_gpu, float16> c(a.size());
    cublasHandle_t handle = nullptr;
    cublas_check(cublasCreate(&handle));
    const std::shared_ptr<cublasContext> owner(handle, cublasDestroy);
    cublas_check(cublasSetStream(handle, stream()));
    const auto multiply = [&] {
      const float one = 1;
      const float zero = 0;
      cublas_check(cublasGemmEx(handle, CUBLAS_OP_T, CUBLAS_OP_N, m, n, n, &one, a, CUDA_R_16F, n, b, CUDA_R_16F, n,
                                &zero, c, CUDA_R_16F, m, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
    };
    multiply();  // its first call may allocate, which a graph cannot capture
    return 2.0 * m * n * n / seconds_per_call(true, multiply);
  }();
  return rate;
}

void limit_shared_memory(bool limited) {
  cuda_check(cudaDeviceSetCacheConfig(limited ? cudaFuncCachePreferEqual : cudaFuncCachePreferNone));
}

}  // namespace kernels::support
