// The rules of sparse_conv's arguments, for both executors.
#pragma once

#include <cstddef>
#include <cstdint>

#include <kernels/detail/host/checker.hpp>
#include <kernels/neighbor_map/detail/strided/validate.hpp>
#include <kernels/sparse_conv/args.hpp>

namespace kernels::detail {

inline constexpr std::int64_t max_products = 1 << 30;  // per output element
inline constexpr int max_split_k = 32;

/// The rules that sizing a buffer relies on. They read no pointer.
inline checker validate_shape(const sparse_conv_plan_args& args) {
  checker check("build_sparse_conv_plan");
  check.size("rows", args.rows, 0, max_sparse_rows);
  check.size("taps", args.taps, 1, max_taps);
  return check;
}

/// Of the convolution and of its gradients.
template <class Args>
void check_layer_shape(checker& check, const Args& args) {
  check_rows(check, args);
  check.size("in_channels", args.in_channels, 0, max_channels);
  check.size("out_channels", args.out_channels, 0, max_channels);
  check.size("taps", args.taps, 1, max_taps);
  if (check.ok())
    check.require(args.taps * args.in_channels <= max_products, "taps", "x in_channels must be at most 2^30");
  check.stride("input_stride", args.input_stride, args.in_channels);
  check.enumerator("force.path", args.force.path, sparse_conv_path::simt);
  check.size("force.split_k", args.force.split_k, 0, max_split_k);
}

inline void check_plan(checker& check, const char* name, const sparse_conv_plan* plan, counted_rows rows,
                       std::int64_t taps, built_storage::owner reader) {
  if (plan == nullptr) return;
  check_built(check, name, plan_access::storage(*plan), reader);
  check.require(plan->rows() == rows.capacity, name, "was built for another number of rows");
  check.require(plan_access::row_count(*plan) == rows.count, name, "was built with another pointer to a row count");
  check.require(plan->taps() == taps, name, "was built for another number of taps");
}

template <class T>
checker validate_shape(const sparse_conv_forward_args<T>& args) {
  checker check("sparse_conv_forward");
  check_layer_shape(check, args);
  check.stride("output_stride", args.output_stride, args.out_channels);
  check.stride("residual_stride", args.residual_stride, args.out_channels);
  return check;
}

inline checker validate(const sparse_conv_plan_args& args, std::size_t storage_bytes) {
  checker check = validate_shape(args);
  check.reads("neighbors", args.neighbors, {args.rows, args.taps});
  check.reads_optional("row_count", args.row_count, {});
  check.scratch("storage", args.storage, storage_bytes);
  check.require(args.plan != nullptr, "plan", "must not be null");
  return check;
}

template <class T>
checker validate(const sparse_conv_forward_args<T>& args, built_storage::owner reader) {
  checker check = validate_shape(args);
  if (!check.ok()) return check;
  check.enumerator("activation", args.activation, activation::gelu);
  check.finite("leaky_slope", args.leaky_slope);
  check_plan(check, "plan", args.plan, {args.out_rows, args.out_count}, args.taps, reader);
  check.reads_optional("out_count", args.out_count, {});
  check.reads("input", args.input, {args.in_rows, args.in_channels, args.input_stride});
  check.reads("weight", args.weight, {args.out_channels, args.taps * args.in_channels});
  check.reads_optional("bias", args.bias, {.cols = args.out_channels});
  check.reads_optional("scale", args.scale, {.cols = args.out_channels});
  check.reads_optional("shift", args.shift, {.cols = args.out_channels});
  check.reads_optional("residual", args.residual, {args.out_rows, args.out_channels, args.residual_stride});
  check.reads("neighbors", args.neighbors, {args.out_rows, args.taps});
  check.writes("output", args.output, {args.out_rows, args.out_channels, args.output_stride}, {"residual"});
  return check;
}

}  // namespace kernels::detail
