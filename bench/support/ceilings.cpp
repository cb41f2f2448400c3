#include <stdexcept>

#include <support/ceilings.hpp>
#include <support/measure.hpp>

#if KERNELS_HAVE_CUDA
#include <cublas_v2.h>

#include <support/cuda_check.hpp>

namespace kernels::support {
namespace {

void cublas_check(cublasStatus_t outcome) {
  if (outcome != CUBLAS_STATUS_SUCCESS) throw std::runtime_error(cublasGetStatusString(outcome));
}

}  // namespace

double copy_bandwidth() {
  static const double rate = [] {
    const auto source = random_array<gpu, float>(std::int64_t{1} << 27);
    const array<gpu, float> target(source.size());
    const std::size_t bytes = source.size() * sizeof(float);
    const auto copy = [&] { cuda_check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDeviceToDevice, stream())); };
    return 2.0 * static_cast<double>(bytes) / seconds_per_call(true, copy);
  }();
  return rate;
}

double cublas_flops() {
  static const double rate = [] {
    constexpr int n = 8192;
    const auto a = random_array<gpu, float16>(std::int64_t{n} * n);
    const auto b = random_array<gpu, float16>(std::int64_t{n} * n, 0.01);
    const array<gpu, float16> c(a.size());
    cublasHandle_t handle = nullptr;
    cublas_check(cublasCreate(&handle));
    const std::shared_ptr<cublasContext> owner(handle, cublasDestroy);
    cublas_check(cublasSetStream(handle, stream()));
    const auto multiply = [&] {
      const float one = 1;
      const float zero = 0;
      cublas_check(cublasGemmEx(handle, CUBLAS_OP_T, CUBLAS_OP_N, n, n, n, &one, a, CUDA_R_16F, n, b, CUDA_R_16F, n,
                                &zero, c, CUDA_R_16F, n, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
    };
    multiply();  // its first call may allocate, which a graph cannot capture
    return 2.0 * n * n * n / seconds_per_call(true, multiply);
  }();
  return rate;
}

}  // namespace kernels::support
#else
double kernels::support::copy_bandwidth() { throw std::runtime_error(missing_gpu()); }
double kernels::support::cublas_flops() { throw std::runtime_error(missing_gpu()); }
#endif
