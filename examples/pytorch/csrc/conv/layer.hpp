// From the tensors of a convolution to its arguments.
#pragma once

#include <ATen/Context.h>
#include <c10/util/accumulate.h>

#include "../core/binding.hpp"
#include "../core/versions.hpp"

namespace kernels_torch {

/// A parameter in the features' type, as autocast would give it. One that is not floating-point is left to be refused.
inline at::Tensor rounded(const at::Tensor& parameter, at::ScalarType type) {
  const bool differs = parameter.defined() && parameter.scalar_type() != type && parameter.is_floating_point();
  return differs && at::isFloatingType(type) ? parameter.to(type) : parameter;
}

/// Likewise, and packed, in at most one copy.
inline at::Tensor rounded_weight(const at::Tensor& weight, at::ScalarType type) {
  if (weight.is_contiguous() || !weight.is_floating_point() || !at::isFloatingType(type)) return rounded(weight, type);
  return at::empty_symint(weight.sym_sizes(), weight.options().dtype(type)).copy_(weight);
}

struct layer {
  at::Tensor feats;
  at::Tensor weight;  ///< [out channels, taps, in channels / groups], where the taps may take several dimensions
  bool allow_tf32;
  std::int64_t groups;

  /// Unless `tf32` says, PyTorch's switch for matmul does.
  layer(const operation& op, at::Tensor input, const at::Tensor& kernel, std::optional<bool> tf32,
        std::int64_t group_count = 1)
      : feats(std::move(input)),
        weight(rounded_weight(kernel, feats.scalar_type())),
        allow_tf32(tf32 ? *tf32 : matmul_allows_tf32()),
        groups(group_count) {
    op.require_dims("feats", feats, 2);
    if (weight.dim() < 3) op.require_dims("weight", weight, 3);
    op.require(groups >= 1 && feats.size(1) % groups == 0 && out_channels() % groups == 0,
               "groups must divide the channels, which are ", feats.size(1), " and ", out_channels(), ", but is ",
               groups);
  }

  [[nodiscard]] bool is_depthwise() const { return kernels::is_depthwise(groups, feats.size(1), out_channels()); }

  template <class T>
  void run(const operation& op, const kernels::sparse_conv_forward_args<T>& args) const {
    groups == 1 ? op.run(args) : op.run(kernels::grouped_conv_forward_args<T>{.layer = args, .groups = groups});
  }

  template <class T, class W>
  void run(const operation& op, const kernels::sparse_conv_backward_args<T, W>& args) const {
    groups == 1 ? op.run(args) : op.run(kernels::grouped_conv_backward_args<T, W>{.layer = args, .groups = groups});
  }

  [[nodiscard]] std::int64_t out_channels() const { return weight.size(0); }

  /// The fields that both passes have.
  template <class Args, class T>
  [[nodiscard]] Args describe(const operation& op, std::int64_t out_rows, std::int64_t taps) const {
    const auto input = op.rows<const T>("feats", feats, feats.sizes(), 1);
    const at::IntArrayRef window = weight.sizes().slice(1, weight.sizes().size() - 2);
    at::DimVector sizes(c10::multiply_integers(window) == taps ? window : at::IntArrayRef(taps));
    sizes.insert(sizes.begin(), out_channels());
    sizes.push_back(feats.size(1) / groups);
    return {.in_rows = feats.size(0),
            .out_rows = out_rows,
            .in_channels = feats.size(1),
            .out_channels = out_channels(),
            .taps = taps,
            .input = input.data,
            .weight = op.packed<const T>("weight", weight, sizes),
            .allow_tf32 = allow_tf32,
            .input_stride = input.stride,
            .tight_workspace = groups == 1};
  }

  /// All but the map and the epilogue.
  template <class T>
  [[nodiscard]] kernels::sparse_conv_forward_args<T> forward(const operation& op, std::int64_t taps,
                                                             const at::Tensor& bias, const at::Tensor& output) const {
    auto args = describe<kernels::sparse_conv_forward_args<T>, T>(op, output.size(0), taps);
    args.bias = op.converted<const T>("bias", bias, {out_channels()});
    args.output = op.packed<T>("output", output, output.sizes());
    return args;
  }
};

}  // namespace kernels_torch
