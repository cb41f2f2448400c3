// A number of rows that may be known only to the device.
#pragma once

#include <cstdint>

#include <kernels/detail/portability.hpp>

namespace kernels::detail {

struct counted_rows {
  std::int64_t capacity = 0;
  const std::int32_t* count = nullptr;  ///< optional, in the executor's memory

  /// The rows in use. Only the executor may call this; a kernel, after await_previous_kernel.
  [[nodiscard]] KERNELS_HOST_DEVICE std::int64_t used() const {
    if (count == nullptr) return capacity;
    const std::int64_t given = *count;
    return given < 0 ? 0 : given < capacity ? given : capacity;
  }
};

}  // namespace kernels::detail
