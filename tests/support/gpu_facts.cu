#include <support/cuda_check.hpp>
#include <support/device.hpp>

namespace kernels::support {

static __global__ void report_instructions([[maybe_unused]] gpu_facts* facts) {
#if __CUDA_ARCH__ >= 800
  facts->has_mma = true;
#endif
#if __CUDA_ARCH__ >= 890
  facts->has_e4m3 = true;
#endif
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  facts->has_wgmma = true;
#endif
}

const gpu_facts& this_gpu() {
  static const gpu_facts found = [] {
    cudaDeviceProp device{};
    cuda_check(cudaGetDeviceProperties(&device, 0));
    gpu_facts facts = {.multiprocessors = device.multiProcessorCount,
                       .shared_bytes = static_cast<int>(device.sharedMemPerBlockOptin),
                       .l2_bytes = device.l2CacheSize};
    const auto memory = allocate_on_device(sizeof(facts));
    copy_bytes(memory.get(), &facts, sizeof(facts));
    report_instructions<<<1, 1, 0, stream()>>>(reinterpret_cast<gpu_facts*>(memory.get()));
    cuda_check(cudaGetLastError());
    copy_bytes(&facts, memory.get(), sizeof(facts));
    return facts;
  }();
  return found;
}

}  // namespace kernels::support
