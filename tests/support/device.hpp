// The little of the CUDA runtime that tests and benchmarks need, for sources that compile without it.
// Failures throw std::runtime_error.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <kernels/core.hpp>

namespace kernels::support {

/// Why no GPU can be used; empty if one can.
const std::string& missing_gpu();

/// Whether a missing GPU is a failure, and not a reason to skip.
inline bool gpu_required() {
  const char* value = std::getenv("KERNELS_REQUIRE_GPU");
  return value != nullptr && std::string_view(value) == "1";
}

/// The GPU and the code that it has loaded, found without the library, so that a test can have its own expectation.
struct gpu_facts {
  bool has_mma = false, has_wgmma = false, has_e4m3 = false;
  int multiprocessors = 0, shared_bytes = 0;
  std::int64_t l2_bytes = 0;
};

const gpu_facts& this_gpu();

/// The one stream that all work goes to. It does not synchronise with the default stream.
CUstream_st* stream();
void synchronize();

std::size_t free_device_bytes();
std::shared_ptr<std::byte> allocate_on_device(std::size_t bytes);

/// Between any two of host and device memory. Both return when the work is done.
void copy_bytes(void* target, const void* source, std::size_t bytes);
void fill_device(void* target, int byte, std::size_t bytes);

/// Captures what `work` sends to the stream as a CUDA graph. The result replays it and returns the seconds it took.
std::function<double()> capture(const std::function<void()>& work);

/// The kernels that `work` would launch, as the CUDA runtime names them, less namespaces. Nothing runs.
std::vector<std::string> kernels_launched_by(const std::function<void()>& work);

}  // namespace kernels::support
