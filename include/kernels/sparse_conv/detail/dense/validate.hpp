// The rules of the arguments in dense_args.hpp, for both executors.
#pragma once

#include <cstdint>

#include <kernels/neighbor_map/detail/validate.hpp>
#include <kernels/sparse_conv/dense_args.hpp>

namespace kernels::detail::sparse_conv {

inline void check_dense_order(checker& check, dense_layout layout, size3 order) {
  check.enumerator("layout", layout, dense_layout::channels_last);
  neighbor_map::check_axes(check, "axis_order", order, 0, 2);
  check.require(order.x != order.y && order.x != order.z && order.y != order.z, "axis_order",
                "must name each axis once");
}

/// Returns the tensor's extent.
template <class Args>
extent check_dense_shape(checker& check, const Args& args) {
  check.size("rows", args.rows, 0, max_sparse_rows);
  check.size("channels", args.channels, 0, neighbor_map::max_channels);
  const std::int64_t cells = neighbor_map::check_grid(check, "grid", args.batches, args.grid);
  check_dense_order(check, args.layout, args.axis_order);
  check.stride("features_stride", args.features_stride, args.channels);
  check.reads("coords", args.coords, {args.rows, 4});
  check.reads_optional("row_count", args.row_count, {});
  return {cells, args.channels};
}

template <class T>
checker validate(const sparse_to_dense_args<T>& args) {
  checker check("sparse_to_dense");
  const extent dense = check_dense_shape(check, args);
  check.reads("features", args.features, {args.rows, args.channels, args.features_stride});
  check.writes("dense", args.dense, dense);
  return check;
}

template <class T>
checker validate(const dense_to_sparse_args<T>& args) {
  checker check("dense_to_sparse");
  const extent dense = check_dense_shape(check, args);
  check.reads("dense", args.dense, dense);
  check.reads_optional("first_rows", args.first_rows, {args.rows});
  check.writes("features", args.features, {args.rows, args.channels, args.features_stride});
  return check;
}

}  // namespace kernels::detail::sparse_conv
