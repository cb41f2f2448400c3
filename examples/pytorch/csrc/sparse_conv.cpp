// The sparse convolution's operators.
#include <ATen/Context.h>

#include <array>
#include <vector>

#include <kernels/sparse_conv.hpp>

#include "autograd.hpp"
#include "plan.hpp"

namespace kernels_torch {

static void require_dims(const operation& op, const at::Tensor& feats, const at::Tensor& weight,
                         const at::Tensor& neighbors) {
  op.require_dims("feats", feats, 2);
  op.require_dims("weight", weight, 3);
  op.require_dims("neighbors", neighbors, 2);
}

/// The fields that both passes have.
template <class Args, class T>
static Args describe_layer(const operation& op, const at::Tensor& feats, const at::Tensor& weight,
                           const at::Tensor& neighbors, const planned_map& planned) {
  const auto input = op.rows<const T>("feats", feats, feats.sizes(), 1);
  const auto precision = at::globalContext().float32Precision(at::Float32Backend::CUDA, at::Float32Op::MATMUL);
  return {.in_rows = feats.size(0),
          .out_rows = neighbors.size(0),
          .in_channels = feats.size(1),
          .out_channels = weight.size(0),
          .taps = neighbors.size(1),
          .input = input.data,
          .weight = op.packed<const T>("weight", weight, {weight.size(0), neighbors.size(1), feats.size(1)}),
          .neighbors = planned.map(),
          .plan = planned.plan(),
          .allow_tf32 = precision == at::Float32Precision::TF32,
          .input_stride = input.stride};
}

static at::Tensor sparse_conv(const at::Tensor& feats, const at::Tensor& weight, const optional_tensor& bias,
                              const at::Tensor& neighbors, const at::Tensor& storage, bool symmetric) {
  const operation op("sparse_conv", feats);
  require_dims(op, feats, weight, neighbors);
  op.require(!symmetric || feats.size(0) == neighbors.size(0), "feats must have a row for each of the map's ",
             neighbors.size(0), ", but has ", feats.size(0));
  const planned_map planned(op, neighbors, storage);
  at::Tensor output = empty_as(feats, {neighbors.size(0), weight.size(0)});
  op.with_type("feats", feats, [&]<class T>() {
    auto args = describe_layer<kernels::sparse_conv_forward_args<T>, T>(op, feats, weight, neighbors, planned);
    args.bias = op.packed<const T>("bias", or_absent(bias), {weight.size(0)});
    args.output = op.packed<T>("output", output, output.sizes());
    op.run(args);
  });
  return output;
}

static std::vector<at::Tensor> sparse_conv_backward(const at::Tensor& d_output, const at::Tensor& feats,
                                                    const at::Tensor& weight, const at::Tensor& neighbors,
                                                    const at::Tensor& storage, bool /*symmetric*/,
                                                    std::array<bool, 3> wanted) {
  const operation op("sparse_conv_backward", feats);
  require_dims(op, feats, weight, neighbors);
  const planned_map planned(op, neighbors, storage);
  const at::Tensor d_feats = empty_if(wanted[0], feats, feats.sizes());
  const at::Tensor d_weight = empty_if(wanted[1], feats, weight.sizes());
  const at::Tensor d_bias = empty_if(wanted[2], feats, {weight.size(0)});
  op.with_type("feats", feats, [&]<class T>() {
    auto args = describe_layer<kernels::sparse_conv_backward_args<T>, T>(op, feats, weight, neighbors, planned);
    const auto slopes = op.rows<const T>("d_output", d_output, {neighbors.size(0), weight.size(0)}, 1);
    args.d_output = slopes.data;
    args.d_output_stride = slopes.stride;
    args.d_input = op.packed<T>("d_feats", d_feats, feats.sizes());
    args.d_weight = op.packed<T>("d_weight", d_weight, weight.sizes());
    args.d_bias = op.packed<T>("d_bias", d_bias, {weight.size(0)});
    // The caller's word cannot be checked, so only a map that we built counts as symmetric. Any other may be anything.
    args.symmetric = origin::holds(neighbors, neighbors) && feats.size(0) == neighbors.size(0);
    args.repeated_inputs = !args.symmetric && wanted[0];
    op.run(args);
  });
  return present({d_feats, d_weight, d_bias});
}

static at::Tensor sparse_conv_with_gradient(const at::Tensor& feats, const at::Tensor& weight,
                                            const optional_tensor& bias, const at::Tensor& neighbors,
                                            const at::Tensor& plan, bool symmetric) {
  static const auto forward = find_operator<decltype(sparse_conv)>("sparse_conv");
  static const auto backward = find_operator<decltype(sparse_conv_backward)>("sparse_conv_backward");
  const auto gradients = [](const backward_inputs& in) {
    return backward.call(in.d_results[0], in.saved[0], in.saved[1], in.saved[2], in.saved[3], false,
                         in.wanted_from<3>());
  };
  return differentiate("sparse_conv", {feats, weight, or_absent(bias)}, gradients, {feats, weight, neighbors, plan}, {},
                       [&] { return tensors{forward.call(feats, weight, bias, neighbors, plan, symmetric)}; })[0];
}

TORCH_LIBRARY_FRAGMENT(kernels_torch, library) {
  define(library, "sparse_conv",
         "(Tensor feats, Tensor weight, Tensor? bias, Tensor neighbors, Tensor plan, bool symmetric) -> Tensor",
         sparse_conv);
  define(library, "sparse_conv_backward",
         "(Tensor d_output, Tensor feats, Tensor weight, Tensor neighbors, Tensor plan, bool symmetric, "
         "bool[3] wanted) -> Tensor[]",
         sparse_conv_backward);
  library.impl("sparse_conv", c10::DispatchKey::Autograd, sparse_conv_with_gradient);
  without_gradient(library, "sparse_conv_backward");
}

}  // namespace kernels_torch
