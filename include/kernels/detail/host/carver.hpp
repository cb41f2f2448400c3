// Lays arrays out in a caller's buffer. The code that carves a buffer also sizes it, by carving a null one.
#pragma once

#include <cstddef>
#include <cstdint>

#include <kernels/detail/math.hpp>

namespace kernels::detail {

class carver {
 public:
  static constexpr std::size_t alignment = 256;

  carver() = default;
  explicit carver(void* data) : base_(static_cast<std::byte*>(data)) {
    const auto address = reinterpret_cast<std::uintptr_t>(data);
    if (base_ != nullptr) base_ += round_up(address, alignment) - address;
  }

  /// The next `count` elements. Consecutive arrays are adjacent, up to their padding.
  template <class T>
  T* take(std::int64_t count) {
    T* array = base_ == nullptr ? nullptr : reinterpret_cast<T*>(base_ + used_);
    used_ += round_up(static_cast<std::size_t>(count) * sizeof(T), alignment);
    return array;
  }

  /// What a buffer of any alignment needs for the arrays taken so far.
  [[nodiscard]] std::size_t bytes() const { return used_ == 0 ? 0 : used_ + alignment - 1; }

 private:
  std::byte* base_ = nullptr;
  std::size_t used_ = 0;
};

/// The size of what `Layout(carver&, shape...)` carves.
template <class Layout, class... Shape>
std::size_t carved_bytes(const Shape&... shape) {
  carver memory;
  [[maybe_unused]] const Layout layout(memory, shape...);
  return memory.bytes();
}

}  // namespace kernels::detail
