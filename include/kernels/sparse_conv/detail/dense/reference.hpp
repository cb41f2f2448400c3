// Copies between sparse rows and a dense tensor on the CPU.
#pragma once

#include <algorithm>
#include <cstdint>

#include <kernels/neighbor_map/detail/repeats/validate.hpp>
#include <kernels/neighbor_map/detail/sorted_rows.hpp>
#include <kernels/sparse_conv/detail/dense/validate.hpp>

namespace kernels {
namespace detail::sparse_conv {

/// Calls use(index in features, index in the tensor or -1) for every element, from the last row to the first.
template <class Args, class Use>
void for_each_dense_element(const Args& args, Use use) {
  const size3 order = args.axis_order, grid = in_order(args.grid, order);
  for (std::int64_t row = counted_rows{args.rows, args.row_count}.used() - 1; row >= 0; --row) {
    const auto at = neighbor_map::sorted_rows::coordinate(args.coords, row);
    const std::int64_t batch = at[0], x = at[1 + order.x], y = at[1 + order.y], z = at[1 + order.z];
    for (std::int64_t c = 0; c < args.channels; ++c) {
      std::int64_t index = -1;
      if (neighbor_map::is_inside(at, args.batches, args.grid)) {
        index = args.layout == dense_layout::channels_first
                    ? (((batch * args.channels + c) * grid.x + x) * grid.y + y) * grid.z + z
                    : (((batch * grid.x + x) * grid.y + y) * grid.z + z) * args.channels + c;
      }
      use(row * row_stride(args.features_stride, args.channels) + c, index);
    }
  }
}

}  // namespace detail::sparse_conv

template <element T>
status sparse_to_dense(cpu_reference, const sparse_to_dense_args<T>& args) {
  using namespace detail::sparse_conv;
  if (const auto check = validate(args); !check.ok()) return check.result();
  std::fill_n(args.dense, args.batches * args.grid.x * args.grid.y * args.grid.z * args.channels, round_to<T>(0.0));
  for_each_dense_element(args, [&](std::int64_t sparse, std::int64_t dense) {
    if (dense >= 0) args.dense[dense] = args.features[sparse];
  });
  return {};
}

template <element T>
status dense_to_sparse(cpu_reference, const dense_to_sparse_args<T>& args) {
  using namespace detail::sparse_conv;
  if (const auto check = validate(args); !check.ok()) return check.result();
  for_each_dense_element(args, [&](std::int64_t sparse, std::int64_t dense) {
    const std::int64_t row = sparse / detail::row_stride(args.features_stride, args.channels);
    const bool repeats = args.first_rows != nullptr && detail::neighbor_map::is_repeat(args.first_rows, row);
    args.features[sparse] = dense >= 0 && !repeats ? args.dense[dense] : round_to<T>(0.0);
  });
  return {};
}

}  // namespace kernels
