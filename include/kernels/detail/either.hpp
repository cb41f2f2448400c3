// An array whose element type is one of two, known only at run time, so that one kernel serves both.
#pragma once

#include <cstdint>
#include <type_traits>

#include <kernels/core.hpp>
#include <kernels/detail/format.hpp>

namespace kernels::detail {

/// At most one of the pointers is set.
template <class First, class Second>
struct either {
  using value = compute_t<std::remove_const_t<First>>;

  First* first = nullptr;
  Second* second = nullptr;

  /// From a pointer to one of the two formats.
  template <class T>
  static either of(T* data) {
    if constexpr (std::is_same_v<decltype(as_format(data)), First*>) {
      return {as_format(data), nullptr};
    } else {
      return {nullptr, as_format(data)};
    }
  }

  [[nodiscard]] KERNELS_HOST_DEVICE bool exists() const { return first != nullptr || second != nullptr; }

  KERNELS_HOST_DEVICE value operator[](std::int64_t index) const {
    return second != nullptr ? static_cast<value>(to_compute(second[index])) : to_compute(first[index]);
  }

  [[nodiscard]] KERNELS_HOST_DEVICE value value_or(std::int64_t index, value absent) const {
    return exists() ? (*this)[index] : absent;
  }

  /// Does nothing to an array that does not exist.
  template <class Value>
  KERNELS_HOST_DEVICE void set(std::int64_t index, Value to) const {
    if (first != nullptr) first[index] = round_to<First>(to);
    if (second != nullptr) second[index] = round_to<Second>(to);
  }

#ifdef __CUDACC__
  /// Calls `use` with the pointer. One branch then serves many accesses.
  template <class Use>
  KERNELS_DEVICE void visit(Use use) const {
    if constexpr (!std::is_same_v<First, Second>) {
      if (second != nullptr) return use(second);
      use(first);
    } else {
      use(second != nullptr ? second : first);
    }
  }
#endif
};

}  // namespace kernels::detail
