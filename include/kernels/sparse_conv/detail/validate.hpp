// The rules that the convolution and its gradients share.
#pragma once

#include <cstdint>

#include <kernels/detail/host/checker.hpp>
#include <kernels/neighbor_map/detail/validate.hpp>
#include <kernels/sparse_conv/args.hpp>
#include <kernels/sparse_conv/detail/halo/layout.hpp>

namespace kernels::detail::sparse_conv {

inline constexpr std::int64_t max_products = 1 << 30;  // per output element
inline constexpr int max_split_k = 32;

/// Of the convolution and of its gradients.
template <class Args>
void check_layer_shape(checker& check, const Args& args) {
  neighbor_map::check_rows(check, args);
  check.size("in_channels", args.in_channels, 0, neighbor_map::max_channels);
  check.size("out_channels", args.out_channels, 0, neighbor_map::max_channels);
  check.size("taps", args.taps, 1, max_taps);
  if (check.ok())
    check.require(args.taps * args.in_channels <= max_products, "taps", "x in_channels must be at most 2^30");
  check.stride("input_stride", args.input_stride, args.in_channels);
  check.enumerator("force.path", args.force.path, sparse_conv_path::halo_mma);
  check.size("force.split_k", args.force.split_k, 0, max_split_k);
  check.require(args.force.shared_bytes == 0 || args.force.shared_bytes >= least_halo_shared_bytes,
                "force.shared_bytes", "must be 0, or at least 99 KB");
}

/// The reference always reads the map. The GPU reads it only to build a plan that it lacks.
template <class Args>
void check_map(checker& check, const Args& args, bool has_plans, built_storage::owner reader) {
  if (args.neighbors != nullptr || !has_plans || reader != built_storage::owner::device) {
    check.reads("neighbors", args.neighbors, {args.out_rows, args.taps});
  }
}

}  // namespace kernels::detail::sparse_conv
