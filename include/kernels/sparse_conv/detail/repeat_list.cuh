// What list_repeats has written, for the kernels of gradients: the repeats, in the order of their first rows.
#pragma once

#include <cstdint>

#include <kernels/detail/counted_rows.hpp>

namespace kernels::detail::sparse_conv {

struct repeat_list {
  counted_rows rows, listed;
  const std::int32_t *first_rows, *repeats;
  bool symmetric;

  KERNELS_DEVICE std::int32_t first_at(std::int64_t position) const { return first_rows[repeats[position]]; }
};

}  // namespace kernels::detail::sparse_conv
