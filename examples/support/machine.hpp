// Memory and timing for the examples: the library itself allocates nothing. `host` and `device` have the same
// members, so an example is written once, as a template, and run_example picks the one that this machine has.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include <kernels/core.hpp>
#ifdef EXAMPLE_LINKS_COMPILED
#include <cuda_runtime.h>

#include <kernels/compiled.hpp>
#endif
#if defined(__CUDACC__) || defined(EXAMPLE_LINKS_COMPILED)
#define EXAMPLE_HAS_GPU_CODE
#endif

#ifdef __CUDACC__
#define EXAMPLE_HOST_DEVICE __host__ __device__
#else
#define EXAMPLE_HOST_DEVICE
#endif

namespace example {

inline void check(const kernels::status& outcome) {
  if (!outcome.ok()) throw std::runtime_error(outcome.message());
}

/// Owns all that it allocates.
template <class Memory>
class arena {
 public:
  template <class T>
  T* allocate(std::size_t count) {
    blocks_.push_back(Memory::allocate_bytes(count * sizeof(T)));
    return static_cast<T*>(blocks_.back().get());
  }

  kernels::buffer buffer(std::size_t bytes) { return {allocate<char>(bytes), bytes}; }

  template <class T>
  T* upload(const std::vector<T>& values) {
    T* data = allocate<T>(values.size());
    write(data, values);
    return data;
  }

  template <class T>
  void write(T* data, const std::vector<T>& values) const {
    Memory::copy_bytes(data, values.data(), values.size() * sizeof(T));
  }

  template <class T>
  std::vector<T> download(const T* data, std::size_t count) const {
    std::vector<T> values(count);
    Memory::copy_bytes(values.data(), data, count * sizeof(T));
    return values;
  }

 private:
  std::vector<std::shared_ptr<void>> blocks_;
};

struct host_memory {
  static std::shared_ptr<void> allocate_bytes(std::size_t bytes) {
    return {::operator new(bytes), [](void* data) { ::operator delete(data); }};
  }
  static void copy_bytes(void* target, const void* source, std::size_t bytes) {
    if (bytes > 0) std::memcpy(target, source, bytes);
  }
};

struct host : arena<host_memory> {
  static constexpr bool is_gpu = false;
  static kernels::cpu_reference executor(kernels::buffer /*workspace*/ = {}) { return {}; }

  template <class Body>
  static void for_each_index(int count, const Body& body) {
    for (int i = 0; i < count; ++i) body(i);
  }

  template <class Work>
  static Work capture(const Work& work) {
    return work;
  }

  template <class Work>
  static double seconds(const Work& work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
};

#ifdef EXAMPLE_HAS_GPU_CODE
inline void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

#ifdef __CUDACC__
template <class Body>
static __global__ void run_each_index(int count, Body body) {
  const auto i = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (i < count) body(i);
}
#endif

struct device_memory {
  static std::shared_ptr<void> allocate_bytes(std::size_t bytes) {
    void* data = nullptr;
    check(cudaMalloc(&data, bytes));
    return {data, cudaFree};
  }
  static void copy_bytes(void* target, const void* source, std::size_t bytes) {
    check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, cudaStreamPerThread));
    check(cudaStreamSynchronize(cudaStreamPerThread));
  }
};

struct device : arena<device_memory> {
  static constexpr bool is_gpu = true;
#ifdef EXAMPLE_LINKS_COMPILED
  using executor_type = kernels::compiled_gpu;
#else
  using executor_type = kernels::gpu;
#endif
  static executor_type executor(kernels::buffer workspace = {}) { return {cudaStreamPerThread, workspace}; }

#ifdef __CUDACC__
  /// Launches a kernel that calls body(i) for each i below `count`.
  template <class Body>
  static void for_each_index(int count, const Body& body) {
    run_each_index<<<(count + 255) / 256, 256, 0, cudaStreamPerThread>>>(count, body);
    check(cudaGetLastError());
  }
#endif

  /// Captures what `work` launches as a CUDA graph, and returns a function that replays it.
  template <class Work>
  static auto capture(const Work& work) {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t instance = nullptr;
    check(cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeGlobal));
    work();
    check(cudaStreamEndCapture(cudaStreamPerThread, &graph));
    check(cudaGraphInstantiate(&instance, graph));
    check(cudaGraphDestroy(graph));
    return [owner = std::shared_ptr<CUgraphExec_st>(instance, cudaGraphExecDestroy)] {
      check(cudaGraphLaunch(owner.get(), cudaStreamPerThread));
    };
  }

  /// The mean of 20 calls in a graph, after as many to warm up.
  template <class Work>
  static double seconds(const Work& work) {
    constexpr int calls = 20;
    const auto replay = capture([&] {
      for (int i = 0; i < calls; ++i) work();
    });
    const auto replay_and_wait = [&] {
      replay();
      check(cudaStreamSynchronize(cudaStreamPerThread));
    };
    replay_and_wait();
    return host::seconds(replay_and_wait) / calls;
  }
};
#endif

/// An executor with the workspace that a call needs.
template <class Machine, class Args>
auto executor_for(Machine& machine, const Args& args) {
  return Machine::executor(machine.buffer(workspace_bytes(Machine::executor(), args)));
}

/// Prints the GPU's name and returns true, or prints why there is none. Under KERNELS_REQUIRE_GPU=1 that throws.
inline bool find_gpu() {
#ifdef EXAMPLE_HAS_GPU_CODE
  cudaDeviceProp properties{};
  const cudaError_t error = cudaGetDeviceProperties(&properties, 0);
  if (error == cudaSuccess) {
    std::printf("Running on %s\n", properties.name);
    return true;
  }
  const std::string reason = std::string("No GPU (") + cudaGetErrorString(error) + ")";
#else
  const std::string reason = "No GPU (built without nvcc)";
#endif
  const char* required = std::getenv("KERNELS_REQUIRE_GPU");
  if (required != nullptr && std::strcmp(required, "1") == 0)
    throw std::runtime_error(reason + ", but KERNELS_REQUIRE_GPU=1");
  std::printf("%s\n", reason.c_str());
  return false;
}

/// What an example says in place of comparing the reference with itself.
inline constexpr const char* nothing_compared = "Without a GPU, the comparison with the reference is skipped.";

/// Calls body(device) if there is a GPU, else body(host), and returns the program's exit status.
template <class Body>
int run_example(const Body& body, const char* without_gpu = "Running on the CPU reference, at a small size") {
  try {
    if (find_gpu()) {
#ifdef EXAMPLE_HAS_GPU_CODE
      body(device{});
#endif
    } else {
      std::puts(without_gpu);
      body(host{});
    }
    return 0;
  } catch (const std::exception& failure) {
    std::fflush(stdout);
    std::fprintf(stderr, "error: %s\n", failure.what());
    return 1;
  }
}

}  // namespace example
