// Reducing segments and spreading them back, which are each other's gradient; and gathering rows.
#include "../maps/segments.hpp"

#include "../core/autograd.hpp"

namespace kernels_torch {

/// `kind` is as in kernels::reduction. The second result is each maximum's row; for the others it has no columns.
static std::tuple<at::Tensor, at::Tensor> reduce_segments(const at::Tensor& feats, const at::Tensor& segment_of,
                                                          const at::Tensor& members, const at::Tensor& starts,
                                                          std::int64_t kind) {
  const operation op("reduce_segments", feats);
  op.require_dims("feats", feats, 2);
  const kernels::row_segments segments = segment_lists{segment_of, members, starts}.described(op);
  const auto how = static_cast<kernels::reduction>(kind);
  const bool chooses = how == kernels::reduction::max;
  const at::Tensor output = empty_as(feats, {segments.segments, feats.size(1)});
  const at::Tensor chosen = empty_indices({segments.segments, chooses ? feats.size(1) : 0}, feats);
  op.with_type("feats", feats, [&]<class T>() {
    const auto input = op.rows<const T>("feats", feats, {segments.rows, feats.size(1)}, 1);
    op.run(kernels::reduce_segments_args<T>{.segments = segments,
                                            .channels = feats.size(1),
                                            .kind = how,
                                            .input = input.data,
                                            .output = op.packed<T>("output", output, output.sizes()),
                                            .chosen_rows = chooses ? chosen.mutable_data_ptr<std::int32_t>() : nullptr,
                                            .input_stride = input.stride});
  });
  return {output, chosen};
}

static at::Tensor spread_segments(const at::Tensor& feats, const at::Tensor& segment_of, const at::Tensor& members,
                                  const at::Tensor& starts, std::int64_t kind, const optional_tensor& chosen) {
  const operation op("spread_segments", feats);
  op.require_dims("feats", feats, 2);
  const kernels::row_segments segments = segment_lists{segment_of, members, starts}.described(op);
  at::Tensor output = empty_as(feats, {segments.rows, feats.size(1)});
  op.with_type("feats", feats, [&]<class T>() {
    const auto input = op.rows<const T>("feats", feats, {segments.segments, feats.size(1)}, 1);
    op.run(kernels::spread_segments_args<T>{.segments = segments,
                                            .channels = feats.size(1),
                                            .kind = static_cast<kernels::reduction>(kind),
                                            .input = input.data,
                                            .output = op.packed<T>("output", output, output.sizes()),
                                            .chosen_rows = op.indices("chosen", or_absent(chosen), feats.sizes()),
                                            .input_stride = input.stride});
  });
  return output;
}

/// Of either operator. Its gradient is the other.
struct segments_state {
  segment_lists lists;
  std::int64_t kind;
  optional_tensor chosen;
  bool reduces;

  auto fields() { return std::tie(lists, kind, chosen, reduces); }

  [[nodiscard]] tensors gradients(const backward_inputs& in) const {
    static const auto reduce = find_operator<decltype(reduce_segments)>("reduce_segments");
    static const auto spread = find_operator<decltype(spread_segments)>("spread_segments");
    if (reduces) return {spread.call(in.d_results[0], lists.segment_of, lists.members, lists.starts, kind, chosen)};
    TORCH_CHECK_NOT_IMPLEMENTED(!chosen, "a maximum over segments has no second derivative");
    return {std::get<0>(reduce.call(in.d_results[0], lists.segment_of, lists.members, lists.starts, kind))};
  }
};

static std::tuple<at::Tensor, at::Tensor> reduce_with_gradient(const at::Tensor& feats, const at::Tensor& segment_of,
                                                               const at::Tensor& members, const at::Tensor& starts,
                                                               std::int64_t kind) {
  constexpr const char* name = "reduce_segments";
  static const auto forward = find_operator<decltype(reduce_segments)>(name);
  const auto [output, chosen] =
      untracked(name, feats, [&] { return forward.call(feats, segment_of, members, starts, kind); });
  const bool chooses = static_cast<kernels::reduction>(kind) == kernels::reduction::max;
  lead_to(name, feats,
          segments_state{{segment_of, members, starts}, kind, if_present(chooses ? chosen : at::Tensor()), true},
          {output});
  return {output, chosen};
}

static at::Tensor spread_with_gradient(const at::Tensor& feats, const at::Tensor& segment_of, const at::Tensor& members,
                                       const at::Tensor& starts, std::int64_t kind, const optional_tensor& chosen) {
  constexpr const char* name = "spread_segments";
  static const auto forward = find_operator<decltype(spread_segments)>(name);
  at::Tensor output =
      untracked(name, feats, [&] { return forward.call(feats, segment_of, members, starts, kind, chosen); });
  lead_to(name, feats, segments_state{{segment_of, members, starts}, kind, chosen, false}, {output});
  return output;
}

/// The fields that gather_rows and its gradient share.
template <class Args, class T>
static Args gathering(const operation& op, std::int64_t in_rows, const at::Tensor& feats, const at::Tensor& neighbors,
                      const optional_tensor& weights) {
  op.require_dims("feats", feats, 2);
  op.require_dims("neighbors", neighbors, 2);
  return {.in_rows = in_rows,
          .out_rows = neighbors.size(0),
          .channels = feats.size(1),
          .taps = neighbors.size(1),
          .neighbors = op.indices("neighbors", neighbors, neighbors.sizes()),
          .weights = op.converted<const kernels::compute_t<T>>("weights", or_absent(weights), neighbors.sizes())};
}

/// `back` is optional: for a map of one tap that reads no row twice, the row that reads each input. It spares the
/// gradient a sort.
static at::Tensor gather_rows(const at::Tensor& feats, const at::Tensor& neighbors, const optional_tensor& weights,
                              const optional_tensor& /*back*/) {
  const operation op("gather_rows", feats);
  at::Tensor output;
  op.with_type("feats", feats, [&]<class T>() {
    auto args = gathering<kernels::gather_rows_args<T>, T>(op, feats.size(0), feats, neighbors, weights);
    const auto input = op.rows<const T>("feats", feats, feats.sizes(), 1);
    output = empty_as(feats, {args.out_rows, args.channels});
    args.input = input.data;
    args.input_stride = input.stride;
    args.output = op.packed<T>("output", output, output.sizes());
    op.run(args);
  });
  return output;
}

/// The gradient of gather_rows, whose input had `rows`.
static at::Tensor scatter_rows(const at::Tensor& feats, const at::Tensor& neighbors, const optional_tensor& weights,
                               std::int64_t rows) {
  const operation op("scatter_rows", feats);
  at::Tensor output;
  op.with_type("feats", feats, [&]<class T>() {
    auto args = gathering<kernels::gather_rows_backward_args<T>, T>(op, rows, feats, neighbors, weights);
    const auto input = op.rows<const T>("feats", feats, {args.out_rows, args.channels}, 1);
    output = empty_as(feats, {rows, args.channels});
    args.d_output = input.data;
    args.d_output_stride = input.stride;
    args.d_input = op.packed<T>("output", output, output.sizes());
    op.run(args);
  });
  return output;
}

using symbolic_scatter = at::Tensor(const at::Tensor&, const at::Tensor&, const optional_tensor&, c10::SymInt);

/// Of either operator. Its gradient is the other. The weights get none.
struct gathering_state {
  at::Tensor neighbors;
  optional_tensor weights, back;
  c10::SymInt in_rows;
  bool gathers;

  auto fields() { return std::tie(neighbors, weights, back, in_rows, gathers); }

  [[nodiscard]] tensors gradients(const backward_inputs& in) const {
    static const auto gather = find_operator<decltype(gather_rows)>("gather_rows");
    static const auto scatter = find_operator<symbolic_scatter>("scatter_rows");
    if (!gathers) return {gather.call(in.d_results[0], neighbors, weights, {})};
    if (back) return {gather.call(in.d_results[0], *back, {}, neighbors)};
    return {scatter.call(in.d_results[0], neighbors, weights, in_rows)};
  }
};

static at::Tensor gather_with_gradient(const at::Tensor& feats, const at::Tensor& neighbors,
                                       const optional_tensor& weights, const optional_tensor& back) {
  constexpr const char* name = "gather_rows";
  static const auto forward = find_operator<decltype(gather_rows)>(name);
  at::Tensor output = untracked(name, feats, [&] { return forward.call(feats, neighbors, weights, back); });
  lead_to(name, feats, gathering_state{neighbors, weights, back, feats.sym_size(0), true}, {output});
  return output;
}

static at::Tensor scatter_with_gradient(const at::Tensor& feats, const at::Tensor& neighbors,
                                        const optional_tensor& weights, c10::SymInt rows) {
  constexpr const char* name = "scatter_rows";
  static const auto forward = find_operator<symbolic_scatter>(name);
  at::Tensor output = untracked(name, feats, [&] { return forward.call(feats, neighbors, weights, rows); });
  lead_to(name, feats, gathering_state{neighbors, weights, {}, std::move(rows), false}, {output});
  return output;
}

TORCH_LIBRARY_FRAGMENT(kernels_torch, library) {
  define(library, "reduce_segments",
         "(Tensor feats, Tensor segment_of, Tensor members, Tensor starts, int kind) -> (Tensor, Tensor)",
         reduce_segments, reduce_with_gradient);
  define(library, "spread_segments",
         "(Tensor feats, Tensor segment_of, Tensor members, Tensor starts, int kind, Tensor? chosen) -> Tensor",
         spread_segments, spread_with_gradient);
  define(library, "gather_rows", "(Tensor feats, Tensor neighbors, Tensor? weights, Tensor? back) -> Tensor",
         gather_rows, gather_with_gradient);
  define(library, "scatter_rows", "(Tensor feats, Tensor neighbors, Tensor? weights, SymInt rows) -> Tensor",
         scatter_rows, scatter_with_gradient);
}

}  // namespace kernels_torch
