// Arrays in an executor's memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <memory>
#include <new>
#include <vector>

#include <support/device.hpp>
#include <support/executors.hpp>

namespace kernels::support {

/// Aligned to 256 bytes on either executor.
template <class Executor>
std::shared_ptr<std::byte> allocate(std::size_t bytes) {
  if constexpr (is_gpu<Executor>) {
    return allocate_on_device(bytes);
  } else {
    static constexpr std::align_val_t alignment{256};
    return {static_cast<std::byte*>(::operator new(bytes, alignment)),
            [](std::byte* data) { ::operator delete(data, alignment); }};
  }
}

/// Copies share the memory. Converts to a pointer, which is null if the array is empty.
template <class Executor, class T>
class array {
 public:
  array() = default;
  explicit array(std::size_t size) : array(allocate<Executor>(size * sizeof(T)), 0, size) {}
  explicit array(const std::vector<T>& values) : array(values.size()) { write(values); }
  array(std::shared_ptr<std::byte> memory, std::size_t byte_offset, std::size_t size)
      : memory_(std::move(memory)),
        data_(size == 0 ? nullptr : reinterpret_cast<T*>(memory_.get() + byte_offset)),
        size_(size) {}

  [[nodiscard]] T* data() const { return data_; }
  [[nodiscard]] std::size_t size() const { return size_; }
  operator T*() const { return data_; }
  operator buffer() const { return {data_, size_ * sizeof(T)}; }

  void write(const std::vector<T>& values, std::size_t first = 0) const {
    copy(data_ + first, values.data(), values.size());
  }

  /// Repeats `pattern` to the end.
  void tile(const std::vector<T>& pattern) const {
    copy(data_, pattern.data(), std::min(pattern.size(), size_));
    for (std::size_t done = pattern.size(); done < size_; done *= 2)
      copy(data_ + done, data_, std::min(done, size_ - done));
  }

  [[nodiscard]] std::vector<T> read() const { return read(0, size_); }
  [[nodiscard]] std::vector<T> read(std::size_t first, std::size_t count) const {
    std::vector<T> values(count);
    copy(values.data(), data_ + first, count);
    return values;
  }

 private:
  static void copy(T* target, const T* source, std::size_t count) {
    if (count == 0) return;
    if constexpr (is_gpu<Executor>) {
      copy_bytes(target, source, count * sizeof(T));
    } else {
      std::copy_n(source, count, target);
    }
  }

  std::shared_ptr<std::byte> memory_;
  T* data_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace kernels::support
