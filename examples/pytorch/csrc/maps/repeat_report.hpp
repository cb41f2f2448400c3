// How many rows repeat another, sent to the host without waiting for it. It only saves work, and changes no result.
#pragma once

#include <c10/cuda/CUDAException.h>

#include <atomic>
#include <mutex>

#include "../core/binding.hpp"

namespace kernels_torch {

class repeat_report {
 public:
  /// After Tensor::copy_, freeing the word would record an event, which goes wrong if its stream is being captured by
  /// then. So the word is kept here instead, until its count has been seen to arrive.
  void send(const at::Tensor& count) {
    if (count.is_cpu()) {
      word_ = count;
      return;
    }
    static std::mutex mutex;
    static auto& under_way = *new std::vector<at::Tensor>;  // never destroyed, as PyTorch's allocator may go first
    word_ = at::empty({1}, count.options().device(at::kCPU).pinned_memory(true));
    *word_.mutable_data_ptr<std::int32_t>() = not_arrived;
    C10_CUDA_CHECK(cudaMemcpyAsync(word_.mutable_data_ptr(), count.const_data_ptr(), sizeof(std::int32_t),
                                   cudaMemcpyDeviceToHost, c10::cuda::getCurrentCUDAStream()));
    const std::scoped_lock lock(mutex);
    std::erase_if(under_way, [](const at::Tensor& word) { return read(word) != not_arrived; });
    under_way.push_back(word_);
  }

  [[nodiscard]] bool says_none() const { return word_.defined() && read(word_) == 0; }

 private:
  static constexpr std::int32_t not_arrived = -1;

  static std::int32_t read(const at::Tensor& word) { return std::atomic_ref(*word.mutable_data_ptr<std::int32_t>()); }

  at::Tensor word_;
};

}  // namespace kernels_torch
