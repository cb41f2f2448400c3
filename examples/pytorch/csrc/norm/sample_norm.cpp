// InstanceNorm and GroupNorm over each sample's rows.
#include "../core/autograd.hpp"
#include "../maps/segments.hpp"

namespace kernels_torch {

/// The output, and the statistics for the backward pass.
static std::tuple<at::Tensor, at::Tensor> sample_norm(const at::Tensor& x, const optional_tensor& weight,
                                                      const optional_tensor& bias, const at::Tensor& segment_of,
                                                      const at::Tensor& members, const at::Tensor& starts,
                                                      std::int64_t group_channels, double eps) {
  const operation op("sample_norm", x);
  op.require_dims("x", x, 2);
  const kernels::row_segments samples = segment_lists{segment_of, members, starts}.described(op);
  const std::int64_t channels = x.size(1);
  const at::Tensor output = empty_as(x, x.sizes());
  at::Tensor saved;
  op.with_type("x", x, [&]<class T>() {
    using wide = kernels::compute_t<T>;
    const auto input = op.rows<const T>("x", x, {samples.rows, channels}, 1);
    saved = allocate({samples.segments, 2, channels}, x.options().dtype(dtype_of<wide>()));
    op.run(
        kernels::sample_norm_forward_args<T>{.segments = samples,
                                             .channels = channels,
                                             .group_channels = group_channels,
                                             .input = input.data,
                                             .gamma = op.converted<const wide>("weight", or_absent(weight), {channels}),
                                             .beta = op.converted<const wide>("bias", or_absent(bias), {channels}),
                                             .eps = eps,
                                             .output = op.packed<T>("output", output, x.sizes()),
                                             .saved = saved.mutable_data_ptr<wide>(),
                                             .input_stride = input.stride});
  });
  return {output, saved};
}

/// The parameters' gradients are in the type of `saved`.
static tensors sample_norm_backward(const at::Tensor& d_output, const at::Tensor& x, const optional_tensor& weight,
                                    const at::Tensor& saved, const at::Tensor& segment_of, const at::Tensor& members,
                                    const at::Tensor& starts, std::int64_t group_channels, std::array<bool, 3> wanted) {
  const operation op("sample_norm_backward", x);
  op.require_dims("x", x, 2);
  const kernels::row_segments samples = segment_lists{segment_of, members, starts}.described(op);
  const std::int64_t channels = x.size(1);
  const tensors made = {empty_if(wanted[0], x, x.sizes()), empty_if(wanted[1], saved, {channels}),
                        empty_if(wanted[2], saved, {channels})};
  op.with_type("x", x, [&]<class T>() {
    using wide = kernels::compute_t<T>;
    const auto input = op.rows<const T>("x", x, {samples.rows, channels}, 1);
    const auto d_rows = op.rows<const T>("d_output", d_output, x.sizes(), 1);
    op.run(kernels::sample_norm_backward_args<T>{
        .segments = samples,
        .channels = channels,
        .group_channels = group_channels,
        .d_output = d_rows.data,
        .input = input.data,
        .gamma = op.converted<const wide>("weight", or_absent(weight), {channels}),
        .saved = op.packed<const wide>("saved", saved, {samples.segments, 2, channels}),
        .d_input = op.packed<T>("d_x", made[0], x.sizes()),
        .d_gamma = op.packed<wide>("d_weight", made[1], {channels}),
        .d_beta = op.packed<wide>("d_bias", made[2], {channels}),
        .d_output_stride = d_rows.stride,
        .input_stride = input.stride});
  });
  return present(made);
}

struct sample_norm_state {
  at::Tensor x;
  optional_tensor weight;
  at::Tensor saved;
  segment_lists samples;
  std::int64_t group_channels;

  auto fields() { return std::tie(x, weight, saved, samples, group_channels); }

  [[nodiscard]] tensors gradients(const backward_inputs& in) const {
    static const auto backward = find_operator<decltype(sample_norm_backward)>("sample_norm_backward");
    return backward.call(in.d_results[0], x, weight, saved, samples.segment_of, samples.members, samples.starts,
                         group_channels, in.wanted_from<3>());
  }
};

static std::tuple<at::Tensor, at::Tensor> sample_norm_with_gradient(const at::Tensor& x, const optional_tensor& weight,
                                                                    const optional_tensor& bias,
                                                                    const at::Tensor& segment_of,
                                                                    const at::Tensor& members, const at::Tensor& starts,
                                                                    std::int64_t group_channels, double eps) {
  constexpr const char* name = "sample_norm";
  static const auto forward = find_operator<decltype(sample_norm)>(name);
  const std::array inputs = {x, or_absent(weight), or_absent(bias)};
  const auto [output, saved] = untracked(
      name, inputs, [&] { return forward.call(x, weight, bias, segment_of, members, starts, group_channels, eps); });
  lead_to(name, inputs, sample_norm_state{x, weight, saved, {segment_of, members, starts}, group_channels}, {output});
  return {output, saved};
}

TORCH_LIBRARY_FRAGMENT(kernels_torch, library) {
  define(library, "sample_norm",
         "(Tensor x, Tensor? weight, Tensor? bias, Tensor segment_of, Tensor members, Tensor starts, "
         "int group_channels, float eps) -> (Tensor, Tensor)",
         sample_norm, sample_norm_with_gradient);
  define(library, "sample_norm_backward",
         "(Tensor d_output, Tensor x, Tensor? weight, Tensor saved, Tensor segment_of, Tensor members, Tensor starts, "
         "int group_channels, bool[3] wanted) -> Tensor[]",
         sample_norm_backward);
}

}  // namespace kernels_torch
