// Launching kernels.
//
// Whatever reaches a kernel is a static template. Static, so that each source file of a program keeps the code for its
// own architectures. A template, so that it compiles only what it calls: where there is no type to depend on, the
// parameter is `int Lazy`, which is always 0.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include <kernels/core.hpp>
#include <kernels/detail/device/grid.cuh>
#include <kernels/detail/host/device_traits.hpp>

namespace kernels::detail {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define KERNELS_HAS_WGMMA 1
#else
#define KERNELS_HAS_WGMMA 0
#endif

/// Never launched. Its launch bound tells the host which of this source file's images the device has loaded: one warp,
/// and then a bit for each member of instruction_set.
template <int Lazy>
static __global__ void __launch_bounds__(warp_size * (1 + (KERNELS_ARCH >= 800 ? 1 : 0) +
                                                      (KERNELS_ARCH >= 900 ? 2 : 0) + 4 * KERNELS_HAS_WGMMA +
                                                      (KERNELS_ARCH >= 890 ? 8 : 0))) instruction_set_probe() {}

#undef KERNELS_HAS_WGMMA

inline instruction_set probed_instructions(const cudaFuncAttributes& probe) {
  const int bits = probe.maxThreadsPerBlock / warp_size - 1;
  return {.mma = (bits & 1) != 0, .clusters = (bits & 2) != 0, .wgmma = (bits & 4) != 0, .e4m3 = (bits & 8) != 0};
}

struct launch_shape {
  std::int64_t blocks = 1;
  int threads = 256;
  int shared_bytes = 0;
  int cluster_blocks = 1;  ///< more needs sm_90
  /// While the kernel before it still runs. Its blocks then go to the multiprocessors that have room first.
  bool starts_early = true;
  int block_rows = 1;  ///< the grid's second axis
};

/// Enough blocks for a thread per item.
inline launch_shape thread_per_item(std::int64_t items, int threads = 256) {
  return {.blocks = ceil_div(items, threads), .threads = threads};
}

/// Asking the runtime for a device's traits takes as long as a launch, so each thread remembers the last answer.
struct last_device {
  int ordinal = -1;
  device_traits traits = {};
};

/// Likewise for the largest cluster of one kernel.
struct cluster_limit {
  int ordinal = -1, blocks = 1;
};

/// The launches of one call. After the first error it launches nothing more.
class KERNELS_PER_LIBRARY launcher {
 public:
  KERNELS_OUT_OF_LINE launcher(cudaStream_t stream, const void* probe, last_device& last) : stream_(stream) {
    if (!record(cudaGetDevice(&ordinal_))) return;
    if (ordinal_ != last.ordinal) {
      ask_runtime(probe);
      if (!ok()) return;
      last = last_device{ordinal_, device_};
    }
    device_ = last.traits;
  }

  [[nodiscard]] const device_traits& device() const { return device_; }
  [[nodiscard]] bool ok() const { return error_ == cudaSuccess; }

  /// For a kernel whose threads loop over the items, of which the device may find far fewer than `most`.
  [[nodiscard]] launch_shape looping_over(std::int64_t most) const {
    constexpr std::int64_t most_waves = 4;
    launch_shape shape = thread_per_item(most);
    shape.blocks = std::min(shape.blocks, most_waves * device_.wave({shape.threads, 8}));
    return shape;
  }

  /// The most blocks of `kernel` that make a cluster here. A MIG slice or a small GPU may hold fewer than 8.
  template <class... Parameters>
  int fitting_cluster(void (*kernel)(Parameters...), int threads, cluster_limit& last) {
    if (!device_.instructions.clusters) return 1;
    if (last.ordinal != ordinal_) {
      cudaLaunchConfig_t config{};
      config.gridDim = dim3(840);  // any cluster of up to 8 blocks divides it
      config.blockDim = dim3(static_cast<unsigned>(threads));
      int blocks = 1;
      if (!record(cudaOccupancyMaxPotentialClusterSize(&blocks, reinterpret_cast<const void*>(kernel), &config)))
        return 1;
      last = cluster_limit{ordinal_, blocks};
    }
    return last.blocks;
  }

  bool record(cudaError_t error) {
    if (ok()) error_ = error;
    return ok();
  }

  template <class... Parameters>
  void operator()(void (*kernel)(Parameters...), launch_shape shape,
                  const std::type_identity_t<Parameters>&... arguments) {
    const void* addresses[] = {static_cast<const void*>(&arguments)...};
    start(reinterpret_cast<const void*>(kernel), shape, addresses);
  }

  status result(const char* call) const {
    if (ok()) return {};
    return {errc::cuda_error, "", {call, ": ", cudaGetErrorString(error_)}, error_};
  }

 private:
  static constexpr int default_shared_bytes = 48 * 1024;

  void ask_runtime(const void* probe) {
    cudaFuncAttributes attributes{};
    if (!record(cudaFuncGetAttributes(&attributes, probe))) return;
    const auto read = [&](cudaDeviceAttr attribute) {
      int value = 1;
      record(cudaDeviceGetAttribute(&value, attribute, ordinal_));
      return value;
    };
    device_ = device_traits{
        .instructions = probed_instructions(attributes),
        .capability = 10 * read(cudaDevAttrComputeCapabilityMajor) + read(cudaDevAttrComputeCapabilityMinor),
        .multiprocessors = read(cudaDevAttrMultiProcessorCount),
        .l2_bytes = read(cudaDevAttrL2CacheSize),
        .shared_bytes = read(cudaDevAttrMaxSharedMemoryPerBlockOptin),
        .multiprocessor_shared_bytes = read(cudaDevAttrMaxSharedMemoryPerMultiprocessor),
        .multiprocessor_threads = read(cudaDevAttrMaxThreadsPerMultiProcessor)};
  }

  KERNELS_OUT_OF_LINE void start(const void* kernel, launch_shape shape, const void** arguments) {
    if (!ok() || shape.blocks == 0) return;
    if (shape.blocks > INT32_MAX) record(cudaErrorInvalidConfiguration);
    // The limit is the same in every call, so that host threads cannot lower it under each other. Kernels that
    // need this much have no static shared memory.
    if (shape.shared_bytes > default_shared_bytes) {
      record(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, device_.shared_bytes));
    }
    cudaLaunchAttribute attributes[2] = {};
    attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[0].val.programmaticStreamSerializationAllowed = shape.starts_early ? 1 : 0;
    attributes[1].id = cudaLaunchAttributeClusterDimension;
    attributes[1].val.clusterDim.x = static_cast<unsigned>(shape.cluster_blocks);
    attributes[1].val.clusterDim.y = attributes[1].val.clusterDim.z = 1;
    cudaLaunchConfig_t config{};
    config.gridDim = dim3(static_cast<unsigned>(shape.blocks), static_cast<unsigned>(shape.block_rows));
    config.blockDim = dim3(static_cast<unsigned>(shape.threads));
    config.dynamicSmemBytes = static_cast<std::size_t>(shape.shared_bytes);
    config.stream = stream_;
    config.attrs = attributes;
    config.numAttrs = !device_.instructions.clusters ? 0 : shape.cluster_blocks > 1 ? 2 : 1;
    if (ok()) record(cudaLaunchKernelExC(&config, kernel, const_cast<void**>(arguments)));
  }

  cudaStream_t stream_;
  int ordinal_ = 0;
  device_traits device_;
  cudaError_t error_ = cudaSuccess;
};

template <int Lazy = 0>
static launcher make_launcher(const gpu& executor) {
  thread_local last_device last;
  return {executor.stream, reinterpret_cast<const void*>(&instruction_set_probe<Lazy>), last};
}

}  // namespace kernels::detail
