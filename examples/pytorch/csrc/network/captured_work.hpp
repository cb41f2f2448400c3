// GPU work that is launched the same way every time, as a CUDA graph. Unlike PyTorch's graphs, it has no memory pool
// and no random numbers, whose upkeep would cost two launches on every replay.
#pragma once

#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>

#include "../core/binding.hpp"

namespace kernels_torch {

class captured_work {
 public:
  /// `launch(executor)` returns a status, and allocates nothing. The first call runs it, since work that is done once
  /// is not worth a capture. The next one that may, captures it.
  template <class Launch>
  void run(const operation& op, const kernels::compiled_gpu& executor, bool may_capture, const Launch& launch) {
    if (!std::exchange(has_run_, true) || !(graph_ || may_capture)) return op.finish(launch(executor));
    if (!graph_) capture(op, launch);
    C10_CUDA_CHECK(cudaGraphLaunch(graph_.get(), executor.stream));
  }

 private:
  /// On a stream of its own: the default stream cannot be captured, and other threads use those of PyTorch's pool.
  template <class Launch>
  void capture(const operation& op, const Launch& launch) {
    cudaStream_t stream = nullptr;
    C10_CUDA_CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    const std::shared_ptr<CUstream_st> owned_stream(stream, cudaStreamDestroy);
    C10_CUDA_CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    const kernels::status outcome = launch(kernels::compiled_gpu{stream});
    cudaGraph_t nodes = nullptr;
    const cudaError_t ended = cudaStreamEndCapture(stream, &nodes);
    const std::unique_ptr<CUgraph_st, decltype(&cudaGraphDestroy)> owned_nodes(nodes, cudaGraphDestroy);
    op.finish(outcome);
    C10_CUDA_CHECK(ended);
    cudaGraphExec_t made = nullptr;
    C10_CUDA_CHECK(cudaGraphInstantiateWithFlags(&made, nodes, 0));
    graph_.reset(made, cudaGraphExecDestroy);
  }

  bool has_run_ = false;
  std::shared_ptr<CUgraphExec_st> graph_;
};

}  // namespace kernels_torch
