#include <cuda_runtime.h>
#include <cxxabi.h>

#include <stdexcept>

#include <support/cuda_check.hpp>
#include <support/device.hpp>

namespace kernels::support {
namespace {

std::shared_ptr<CUevent_st> make_event() {
  cudaEvent_t event = nullptr;
  cuda_check(cudaEventCreate(&event));
  return {event, cudaEventDestroy};
}

std::shared_ptr<CUgraph_st> record(const std::function<void()>& work) {
  cudaGraph_t graph = nullptr;
  cuda_check(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeGlobal));
  try {
    work();
  } catch (...) {
    if (cudaStreamEndCapture(stream(), &graph) == cudaSuccess) cudaGraphDestroy(graph);
    throw;
  }
  cuda_check(cudaStreamEndCapture(stream(), &graph));
  return {graph, cudaGraphDestroy};
}

std::string readable_name(const char* mangled) {
  const std::unique_ptr<char, void (*)(void*)> name(abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr), std::free);
  if (!name) throw std::runtime_error(std::string("cannot demangle ") + mangled);
  std::string text = name.get();
  for (std::size_t end = 0; (end = text.find("::")) != std::string::npos;) {
    const std::size_t begin = text.find_last_of(" <(", end) + 1;
    text.erase(begin, end + 2 - begin);
  }
  return text.substr(std::string_view("void ").size());
}

}  // namespace

const std::string& missing_gpu() {
  static const std::string reason = [] {
    int count = 0;
    const cudaError_t error = cudaGetDeviceCount(&count);
    return error == cudaSuccess ? std::string() : std::string("no GPU: ") + cudaGetErrorString(error);
  }();
  return reason;
}

CUstream_st* stream() {
  static CUstream_st* const shared = [] {
    cudaStream_t created = nullptr;
    cuda_check(cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking));
    return created;
  }();
  return shared;
}

void synchronize() { cuda_check(cudaStreamSynchronize(stream())); }

std::size_t free_device_bytes() {
  std::size_t available = 0;
  std::size_t total = 0;
  cuda_check(cudaMemGetInfo(&available, &total));
  return available;
}

std::shared_ptr<std::byte> allocate_on_device(std::size_t bytes) {
  void* data = nullptr;
  cuda_check(cudaMalloc(&data, bytes));
  return {static_cast<std::byte*>(data), cudaFree};
}

void copy_bytes(void* target, const void* source, std::size_t bytes) {
  cuda_check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, stream()));
  synchronize();
}

void fill_device(void* target, int byte, std::size_t bytes) {
  cuda_check(cudaMemsetAsync(target, byte, bytes, stream()));
  synchronize();
}

std::function<double()> capture(const std::function<void()>& work) {
  const auto graph = record(work);
  cudaGraphExec_t instance = nullptr;
  cuda_check(cudaGraphInstantiate(&instance, graph.get()));

  return [executable = std::shared_ptr<CUgraphExec_st>(instance, cudaGraphExecDestroy), start = make_event(),
          stop = make_event()] {
    cuda_check(cudaEventRecord(start.get(), stream()));
    cuda_check(cudaGraphLaunch(executable.get(), stream()));
    cuda_check(cudaEventRecord(stop.get(), stream()));
    synchronize();
    float milliseconds = 0;
    cuda_check(cudaEventElapsedTime(&milliseconds, start.get(), stop.get()));
    return milliseconds * 1e-3;
  };
}

std::vector<std::string> kernels_launched_by(const std::function<void()>& work) {
  const auto graph = record(work);
  std::size_t count = 0;
  cuda_check(cudaGraphGetNodes(graph.get(), nullptr, &count));
  std::vector<cudaGraphNode_t> nodes(count);
  if (count > 0) cuda_check(cudaGraphGetNodes(graph.get(), nodes.data(), &count));
  std::vector<std::string> names;
  for (cudaGraphNode_t node : nodes) {
    cudaKernelNodeParams launch{};
    const char* mangled = nullptr;
    cuda_check(cudaGraphKernelNodeGetParams(node, &launch));
    cuda_check(cudaFuncGetName(&mangled, launch.func));
    names.push_back(readable_name(mangled));
  }
  return names;
}

}  // namespace kernels::support
