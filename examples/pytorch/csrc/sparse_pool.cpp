// Pooling over a neighbour map.
#include <ATen/OpMathType.h>

#include <tuple>

#include <kernels/sparse_conv.hpp>

#include "autograd.hpp"
#include "plan.hpp"

namespace kernels_torch {

static kernels::pooling pooling_of(bool average) { return average ? kernels::pooling::average : kernels::pooling::max; }

/// The second result is each maximum's tap. It has no columns for an average.
static std::tuple<at::Tensor, at::Tensor> sparse_pool(const at::Tensor& feats, const at::Tensor& neighbors,
                                                      bool average) {
  const operation op("sparse_pool", feats);
  op.require_dims("feats", feats, 2);
  op.require_dims("neighbors", neighbors, 2);
  const at::Tensor output = empty_as(feats, {neighbors.size(0), feats.size(1)});
  const at::Tensor chosen = empty_indices({neighbors.size(0), average ? 0 : feats.size(1)}, feats);
  op.with_type("feats", feats, [&]<class T>() {
    const auto input = op.rows<const T>("feats", feats, feats.sizes(), 1);
    op.run(
        kernels::sparse_pool_forward_args<T>{.in_rows = feats.size(0),
                                             .out_rows = neighbors.size(0),
                                             .channels = feats.size(1),
                                             .taps = neighbors.size(1),
                                             .kind = pooling_of(average),
                                             .input = input.data,
                                             .neighbors = op.indices("neighbors", neighbors, neighbors.sizes()),
                                             .output = op.packed<T>("output", output, output.sizes()),
                                             .chosen_taps = average ? nullptr : chosen.mutable_data_ptr<std::int32_t>(),
                                             .input_stride = input.stride});
  });
  return {output, chosen};
}

/// For a map that may have no transpose. `chosen` is absent for an average.
static at::Tensor scattered_gradient(const at::Tensor& d_output, const at::Tensor& neighbors, const at::Tensor& chosen,
                                     std::int64_t in_rows) {
  const at::Tensor entries = neighbors.to(at::kLong);
  const at::Tensor exists = entries.ge(0).logical_and(entries.lt(in_rows));
  at::Tensor slopes = d_output.to(at::toOpMathType(d_output.scalar_type()));
  if (!chosen.defined()) slopes = slopes.div(exists.sum(1, true).clamp_min(1));
  const at::Tensor sums = slopes.new_zeros({in_rows, slopes.size(1)});
  for (std::int64_t tap = 0; tap < entries.size(1); ++tap) {
    const at::Tensor rows = exists.select(1, tap).nonzero().squeeze(1);
    const at::Tensor passed = chosen.defined() ? slopes.masked_fill(chosen.ne(tap), 0) : slopes;
    sums.index_put_(c10::List<optional_tensor>({entries.select(1, tap).index_select(0, rows)}),
                    passed.index_select(0, rows), true);
  }
  return sums.to(d_output.scalar_type());
}

static at::Tensor sparse_pool_backward(const at::Tensor& d_output, const at::Tensor& neighbors,
                                       const at::Tensor& chosen_taps, std::int64_t in_rows, bool average) {
  const operation op("sparse_pool_backward", d_output);
  op.require_dims("d_output", d_output, 2);
  op.require_dims("neighbors", neighbors, 2);
  const std::array sizes = {neighbors.size(0), d_output.size(1)};
  const at::Tensor chosen = average ? at::Tensor() : chosen_taps;
  const auto* facts = facts_of<map_facts>(neighbors);
  at::Tensor d_feats;
  op.with_type("d_output", d_output, [&]<class T>() {
    const auto slopes = op.rows<const T>("d_output", d_output, sizes, 1);
    const std::int32_t* map = op.indices("neighbors", neighbors, neighbors.sizes());
    const std::int32_t* taps = op.indices("chosen_taps", chosen, sizes);
    if (facts == nullptr || facts->first_rows.defined()) {
      d_feats = scattered_gradient(d_output, neighbors, chosen, in_rows);
      return;
    }
    const at::Tensor transposed = transposed_map(op, neighbors, in_rows);
    d_feats = empty_as(d_output, {in_rows, sizes[1]});
    op.run(kernels::sparse_pool_backward_args<T>{.in_rows = in_rows,
                                                 .out_rows = sizes[0],
                                                 .channels = sizes[1],
                                                 .taps = neighbors.size(1),
                                                 .kind = pooling_of(average),
                                                 .d_output = slopes.data,
                                                 .neighbors = map,
                                                 .transposed = transposed.const_data_ptr<std::int32_t>(),
                                                 .chosen_taps = taps,
                                                 .d_input = op.packed<T>("d_feats", d_feats, d_feats.sizes()),
                                                 .d_output_stride = slopes.stride});
  });
  return d_feats;
}

static std::tuple<at::Tensor, at::Tensor> sparse_pool_with_gradient(const at::Tensor& feats,
                                                                    const at::Tensor& neighbors, bool average) {
  static const auto forward = find_operator<decltype(sparse_pool)>("sparse_pool");
  static const auto backward =
      find_operator<at::Tensor(const at::Tensor&, const at::Tensor&, const at::Tensor&, c10::SymInt, bool)>(
          "sparse_pool_backward");
  const auto gradients = [](const backward_inputs& in) {
    return tensors{backward.call(in.d_results[0], in.saved[0], in.saved[1], in.constants[0], in.flag(1))};
  };
  const auto [output, chosen] =
      untracked("sparse_pool", feats, [&] { return forward.call(feats, neighbors, average); });
  lead_to("sparse_pool", feats, gradients, {neighbors, chosen}, {feats.sym_size(0), average}, {output});
  return {output, chosen};
}

TORCH_LIBRARY_FRAGMENT(kernels_torch, library) {
  define(library, "sparse_pool", "(Tensor feats, Tensor neighbors, bool average) -> (Tensor, Tensor)", sparse_pool);
  define(library, "sparse_pool_backward",
         "(Tensor d_output, Tensor neighbors, Tensor chosen_taps, SymInt in_rows, bool average) -> Tensor",
         sparse_pool_backward, {at::Tag::cudagraph_unsafe});
  library.impl("sparse_pool", c10::DispatchKey::Autograd, sparse_pool_with_gradient);
  without_gradient(library, "sparse_pool_backward");
}

}  // namespace kernels_torch
