// Pooling over a neighbour map.
#include <ATen/OpMathType.h>
#include <ATen/ops/from_blob.h>

#include "../core/autograd.hpp"
#include "../maps/used_map.hpp"

namespace kernels_torch {

static kernels::pooling pooling_of(bool average) { return average ? kernels::pooling::average : kernels::pooling::max; }

/// The second result is each maximum's tap. It has no columns for an average, or with `all_ties`, under which every
/// input that equals a maximum gets its gradient.
static std::tuple<at::Tensor, at::Tensor> sparse_pool(const at::Tensor& feats, const at::Tensor& source,
                                                      const optional_tensor& handle, at::IntArrayRef recipe,
                                                      bool average, bool all_ties) {
  const operation op("sparse_pool", feats);
  op.require_dims("feats", feats, 2);
  const used_map map(op, {source, handle, recipe.vec()}, feats.size(0), feats, {.by_rows = true});
  const at::Tensor output = empty_as(feats, {source.size(0), feats.size(1)});
  const bool chooses = !average && !all_ties;
  const at::Tensor chosen = empty_indices({source.size(0), chooses ? feats.size(1) : 0}, feats);
  op.with_type("feats", feats, [&]<class T>() {
    const auto input = op.rows<const T>("feats", feats, feats.sizes(), 1);
    op.run(
        kernels::sparse_pool_forward_args<T>{.in_rows = feats.size(0),
                                             .out_rows = source.size(0),
                                             .channels = feats.size(1),
                                             .taps = map.links.taps,
                                             .kind = pooling_of(average),
                                             .input = input.data,
                                             .neighbors = map.links.neighbors,
                                             .output = op.packed<T>("output", output, output.sizes()),
                                             .chosen_taps = chooses ? chosen.mutable_data_ptr<std::int32_t>() : nullptr,
                                             .input_stride = input.stride});
  });
  return {output, chosen};
}

/// What tells which inputs get a maximum's gradient: `chosen`, or else the other two. An average has none of them.
struct pool_winners {
  at::Tensor chosen, feats, output;
};

/// For a map that may have no transpose.
static at::Tensor scattered_gradient(const at::Tensor& d_output, const kernels::level_map& map,
                                     const pool_winners& winners, std::int64_t in_rows) {
  const at::Tensor entries =
      at::from_blob(map.neighbors, {map.out.rows, map.taps}, d_output.options().dtype(at::kInt)).to(at::kLong);
  const at::Tensor exists = entries.ge(0).logical_and(entries.lt(in_rows));
  at::Tensor grads = d_output.to(at::toOpMathType(d_output.scalar_type()));
  if (!winners.chosen.defined() && !winners.feats.defined()) grads = grads.div(exists.sum(1, true).clamp_min(1));
  const at::Tensor sums = grads.new_zeros({in_rows, grads.size(1)});
  for (std::int64_t tap = 0; tap < entries.size(1); ++tap) {
    const at::Tensor rows = exists.select(1, tap).nonzero().squeeze(1);
    const at::Tensor sources = entries.select(1, tap).index_select(0, rows);
    const at::Tensor passed = grads.index_select(0, rows);
    if (winners.chosen.defined()) passed.masked_fill_(winners.chosen.index_select(0, rows).ne(tap), 0);
    if (winners.feats.defined())
      passed.masked_fill_(winners.feats.index_select(0, sources).ne(winners.output.index_select(0, rows)), 0);
    sums.index_put_(c10::List<optional_tensor>({sources}), passed, true);
  }
  return sums.to(d_output.scalar_type());
}

/// The forward pass's `feats` and `output` are given if it had `all_ties`.
static at::Tensor sparse_pool_backward(const at::Tensor& d_output, const at::Tensor& source,
                                       const optional_tensor& handle, at::IntArrayRef recipe,
                                       const at::Tensor& chosen_taps, std::int64_t in_rows, bool average,
                                       const optional_tensor& feats, const optional_tensor& output) {
  const operation op("sparse_pool_backward", d_output);
  op.require_dims("d_output", d_output, 2);
  const used_map map(op, {source, handle, recipe.vec()}, in_rows, d_output, {.by_rows = true});
  op.require(feats.has_value() == output.has_value(), "feats and output must be given together");
  const std::array sizes = {source.size(0), d_output.size(1)};
  const pool_winners winners = {average || feats ? at::Tensor() : chosen_taps, or_absent(feats), or_absent(output)};
  at::Tensor d_feats;
  op.with_type("d_output", d_output, [&]<class T>() {
    const auto grads = op.rows<const T>("d_output", d_output, sizes, 1);
    kernels::sparse_pool_backward_args<T> args = {
        .in_rows = in_rows,
        .out_rows = sizes[0],
        .channels = sizes[1],
        .taps = map.links.taps,
        .kind = pooling_of(average),
        .d_output = grads.data,
        .neighbors = map.links.neighbors,
        .chosen_taps = op.indices("chosen_taps", winners.chosen, sizes),
        .d_output_stride = grads.stride,
        .input = op.packed<const T>("feats", winners.feats, {in_rows, sizes[1]}),
        .output = op.packed<const T>("output", winners.output, sizes)};
    if (!map.has_transpose()) {
      d_feats = scattered_gradient(d_output, map.links, winners, in_rows);
      return;
    }
    const at::Tensor transposed = map.transposed();
    d_feats = empty_as(d_output, {in_rows, sizes[1]});
    args.transposed = transposed.const_data_ptr<std::int32_t>();
    args.d_input = op.packed<T>("d_feats", d_feats, d_feats.sizes());
    op.run(args);
  });
  return d_feats;
}

struct pool_state {
  map_argument map;
  at::Tensor chosen_taps;
  c10::SymInt in_rows;
  bool average;
  optional_tensor feats, output;

  auto fields() { return std::tie(map, chosen_taps, in_rows, average, feats, output); }

  [[nodiscard]] tensors gradients(const backward_inputs& in) const {
    static const auto backward =
        find_operator<at::Tensor(const at::Tensor&, const at::Tensor&, const optional_tensor&, at::IntArrayRef,
                                 const at::Tensor&, c10::SymInt, bool, const optional_tensor&, const optional_tensor&)>(
            "sparse_pool_backward");
    return {backward.call(in.d_results[0], or_absent(map.source), map.handle, map.recipe, chosen_taps, in_rows, average,
                          feats, output)};
  }
};

static std::tuple<at::Tensor, at::Tensor> sparse_pool_with_gradient(const at::Tensor& feats, const at::Tensor& source,
                                                                    const optional_tensor& handle,
                                                                    at::IntArrayRef recipe, bool average,
                                                                    bool all_ties) {
  static const auto forward = find_operator<decltype(sparse_pool)>("sparse_pool");
  const auto [output, chosen] =
      untracked("sparse_pool", feats, [&] { return forward.call(feats, source, handle, recipe, average, all_ties); });
  pool_state state = {{source, handle, recipe.vec()}, chosen, feats.sym_size(0), average, {}, {}};
  if (all_ties) std::tie(state.feats, state.output) = std::pair(feats, output.detach());
  lead_to("sparse_pool", feats, state, {output});
  return {output, chosen};
}

TORCH_LIBRARY_FRAGMENT(kernels_torch, library) {
  define(library, "sparse_pool",
         "(Tensor feats, Tensor source, Tensor? handle, int[] recipe, bool average, bool all_ties) -> (Tensor, Tensor)",
         sparse_pool, sparse_pool_with_gradient);
  define(library, "sparse_pool_backward",
         "(Tensor d_output, Tensor source, Tensor? handle, int[] recipe, Tensor chosen_taps, SymInt in_rows, "
         "bool average, Tensor? feats, Tensor? output) -> Tensor",
         sparse_pool_backward, no_gradient(), not_for_cuda_graphs());
}

}  // namespace kernels_torch
