// The GPU from plain C++, through kernels::compiled, which also brings the CUDA runtime and its headers.
// With CONSUMER_CONVOLVES it runs a sparse convolution; without, DyT, whose kernels compile much sooner.
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cmath>
#include <cstdint>
#include <cstdio>
#include <machine.hpp>
#include <vector>

#include <kernels/compiled.hpp>

#include "program.hpp"

#ifdef __CUDACC__
#error This file is for a plain C++ compiler.
#endif

namespace {

void require(bool holds, const char* rule) {
  if (!holds) throw std::runtime_error(rule);
}

struct device_memory {
  static std::shared_ptr<void> allocate_bytes(std::size_t bytes) {
    void* data = nullptr;
    require(cudaMalloc(&data, bytes) == cudaSuccess, "cudaMalloc failed");
    return {data, cudaFree};
  }
  static void copy_bytes(void* target, const void* source, std::size_t bytes) {
    require(cudaMemcpy(target, source, bytes, cudaMemcpyDefault) == cudaSuccess, "cudaMemcpy failed");
  }
};

#ifdef CONSUMER_CONVOLVES
/// Three voxels in a row, with every input and weight 1: an output is 64 for each neighbour, itself included.
void run_layer(example::arena<device_memory>& memory) {
  const kernels::compiled_gpu executor = {nullptr, memory.buffer(16 << 20)};
  const auto ones = [&](std::size_t count) { return memory.upload(std::vector(count, __float2half(1))); };
  auto* neighbors = memory.allocate<std::int32_t>(3 * 27);
  example::check(kernels::build_neighbor_map(
      executor, {.rows = 3,
                 .coords = memory.upload<std::int32_t>({0, 0, 0, 0, 0, 1, 0, 0, 0, 2, 0, 0}),
                 .neighbors = neighbors}));
  __half* output = ones(3 * 64);
  kernels::sparse_conv_kernel launched;
  example::check(kernels::sparse_conv_forward<__half>(executor, {.in_rows = 3,
                                                                 .out_rows = 3,
                                                                 .in_channels = 64,
                                                                 .out_channels = 64,
                                                                 .taps = 27,
                                                                 .input = ones(3 * 64),
                                                                 .weight = ones(64 * 27 * 64),
                                                                 .neighbors = neighbors,
                                                                 .output = output,
                                                                 .launched = &launched}));
  for (int i = 0; const __half value : memory.download(output, 3 * 64)) {
    require(__half2float(value) == (i++ / 64 == 1 ? 192 : 128), "the convolution is wrong");
  }
  std::printf("The convolution is right, on the %s kernel\n", to_string(launched.path));
}
#else
void run_layer(example::arena<device_memory>& memory) {
  float* x = memory.upload<float>({2});
  example::check(kernels::dyt_forward<float>(
      kernels::compiled_gpu{}, {.rows = 1, .cols = 1, .x = x, .alpha = memory.upload<float>({0.5F}), .y = x}));
  require(std::abs(memory.download(x, 1)[0] - 0.7615942F) < 1e-6F, "DyT is wrong");
}
#endif

}  // namespace

bool consumer::run_first_copy(mode /*how*/) {
  if (int devices = 0; cudaGetDeviceCount(&devices) != cudaSuccess) {
    const char* required = std::getenv("KERNELS_REQUIRE_GPU");
    require(required == nullptr || std::strcmp(required, "1") != 0, "No GPU, but KERNELS_REQUIRE_GPU=1");
    return false;
  }
  example::arena<device_memory> memory;
  run_layer(memory);
  return true;
}
