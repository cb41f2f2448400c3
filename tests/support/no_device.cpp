// device.hpp for builds without nvcc. GPU tests still exist, so that they are counted as skipped.
#include <stdexcept>

#include <support/device.hpp>

namespace kernels::support {

const std::string& missing_gpu() {
  static const std::string reason = "no GPU: built without nvcc";
  return reason;
}

const gpu_facts& this_gpu() { throw std::runtime_error(missing_gpu()); }
CUstream_st* stream() { throw std::runtime_error(missing_gpu()); }
void synchronize() { throw std::runtime_error(missing_gpu()); }
std::size_t free_device_bytes() { throw std::runtime_error(missing_gpu()); }
std::shared_ptr<std::byte> allocate_on_device(std::size_t) { throw std::runtime_error(missing_gpu()); }
void copy_bytes(void*, const void*, std::size_t) { throw std::runtime_error(missing_gpu()); }
void fill_device(void*, int, std::size_t) { throw std::runtime_error(missing_gpu()); }
std::function<double()> capture(const std::function<void()>&) { throw std::runtime_error(missing_gpu()); }

std::vector<std::string> kernels_launched_by(const std::function<void()>&) { throw std::runtime_error(missing_gpu()); }

}  // namespace kernels::support
