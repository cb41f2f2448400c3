// Copies between rows and a dense tensor of [batches, channels, *grid], whose channels may be last in memory.
#include <ATen/OpMathType.h>
#include <ATen/ops/arange.h>

#include "../core/autograd.hpp"
#include "../maps/coords_check.hpp"

namespace kernels_torch {

template <template <class> class Args, class T>
static Args<T> describe_copy(const cells& given, const at::Tensor& dense, bool channels_last) {
  return {.rows = given.rows(),
          .channels = dense.size(1),
          .batches = dense.size(0),
          .grid = given.per_axis("grid", dense.sizes().slice(2)),
          .coords = given.data(),
          .layout = channels_last ? kernels::dense_layout::channels_last : kernels::dense_layout::channels_first};
}

/// `of_level` says that `coords` is a level's handle, and that no rows repeat.
static at::Tensor sparse_to_dense(const at::Tensor& feats, const at::Tensor& coords, std::int64_t batches,
                                  at::IntArrayRef grid, bool channels_last, bool drop_outside, bool /*of_level*/) {
  const operation op("sparse_to_dense", feats);
  op.require_dims("feats", feats, 2);
  const cells given(op, "coords", coords);
  op.require(batches >= 0 && std::ranges::all_of(grid, [](std::int64_t size) { return size >= 0; }),
             "batches and grid must not be negative, but are ", batches, " and ", grid);
  at::DimVector sizes = {batches};
  sizes.append(grid.begin(), grid.end());
  sizes.insert(channels_last ? sizes.end() : sizes.begin() + 1, feats.size(1));
  const at::Tensor memory = empty_as(feats, sizes);
  at::Tensor dense = channels_last ? memory.movedim(-1, 1) : memory;
  op.with_type("feats", feats, [&]<class T>() {
    auto args = describe_copy<kernels::sparse_to_dense_args, T>(given, dense, channels_last);
    const auto input = op.rows<const T>("feats", feats, {given.rows(), feats.size(1)}, 1);
    args.features = input.data;
    args.features_stride = input.stride;
    args.dense = op.packed<T>("dense", memory, sizes);
    drop_outside ? op.run(args) : inside_grid(op, given, batches, grid, [&] { op.run(args); });
  });
  return dense;
}

static at::Tensor dense_to_sparse(const at::Tensor& dense, const at::Tensor& coords) {
  const operation op("dense_to_sparse", dense);
  const cells given(op, "coords", coords);
  op.require_dims("dense", dense, given.axes() + 2);
  const at::Tensor memory = dense.is_contiguous() ? dense : dense.movedim(1, -1);
  at::Tensor feats = empty_as(dense, {given.rows(), dense.size(1)});
  op.with_type("dense", dense, [&]<class T>() {
    auto args = describe_copy<kernels::dense_to_sparse_args, T>(given, dense, !dense.is_contiguous());
    args.dense = op.packed<const T>("dense", memory, memory.sizes());
    args.features = op.packed<T>("feats", feats, feats.sizes());
    op.run(args);
  });
  return feats;
}

static const auto& to_dense_operator() {
  static const auto found = find_operator<at::Tensor(const at::Tensor&, const at::Tensor&, c10::SymInt,
                                                     c10::SymIntArrayRef, bool, bool, bool)>("sparse_to_dense");
  return found;
}

static const auto& to_sparse_operator() {
  static const auto found = find_operator<decltype(dense_to_sparse)>("dense_to_sparse");
  return found;
}

static at::Tensor first_rows_of(const at::Tensor& coords) {
  static const auto lookup = find_operator<at::Tensor(const at::Tensor&, const at::Tensor&)>("lookup_coordinates");
  return lookup.call(coords, coords);
}

struct to_dense_state {
  at::Tensor coords;
  bool distinct;

  auto fields() { return std::tie(coords, distinct); }

  [[nodiscard]] tensors gradients(const backward_inputs& in) const {
    const at::Tensor d_feats = to_sparse_operator().call(in.d_results[0], coords);
    if (distinct) return {d_feats};
    const at::Tensor first = first_rows_of(coords);
    return {d_feats.masked_fill(first.ne(at::arange(first.sym_size(0), first.options())).unsqueeze(1), 0)};
  }
};

struct to_sparse_state {
  at::Tensor coords;
  std::vector<c10::SymInt> dense_sizes;

  auto fields() { return std::tie(coords, dense_sizes); }

  [[nodiscard]] tensors gradients(const backward_inputs& in) const {
    const at::ScalarType type = in.d_results[0].scalar_type();
    const at::Tensor wide = in.d_results[0].to(at::toOpMathType(type));
    const c10::List<optional_tensor> first({first_rows_of(coords)});
    const at::Tensor merged = wide.new_zeros_symint(wide.sym_sizes()).index_put(first, wide, true).to(type);
    return {to_dense_operator().call(merged, coords, dense_sizes[0], c10::SymIntArrayRef(dense_sizes).slice(2), false,
                                     true, false)};
  }
};

// Both gradients keep a copy of the coordinates, since models edit those in place before the backward pass.

static at::Tensor sparse_to_dense_with_gradient(const at::Tensor& feats, const at::Tensor& coords, c10::SymInt batches,
                                                c10::SymIntArrayRef grid, bool channels_last, bool drop_outside,
                                                bool of_level) {
  at::Tensor dense = untracked("sparse_to_dense", feats, [&] {
    return to_dense_operator().call(feats, coords, std::move(batches), grid, channels_last, drop_outside, of_level);
  });
  if (torch::autograd::compute_requires_grad(feats))
    lead_to("sparse_to_dense", feats, to_dense_state{of_level ? coords : coords.clone(), of_level}, {dense});
  return dense;
}

static at::Tensor dense_to_sparse_with_gradient(const at::Tensor& dense, const at::Tensor& coords) {
  at::Tensor feats = untracked("dense_to_sparse", dense, [&] { return to_sparse_operator().call(dense, coords); });
  if (torch::autograd::compute_requires_grad(dense))
    lead_to("dense_to_sparse", dense, to_sparse_state{coords.clone(), dense.sym_sizes().vec()}, {feats});
  return feats;
}

TORCH_LIBRARY_FRAGMENT(kernels_torch, library) {
  define(library, "sparse_to_dense",
         "(Tensor feats, Tensor coords, SymInt batches, SymInt[] grid, bool channels_last, bool drop_outside, bool "
         "of_level=False) -> Tensor",
         sparse_to_dense, sparse_to_dense_with_gradient);
  define(library, "dense_to_sparse", "(Tensor dense, Tensor coords) -> Tensor", dense_to_sparse,
         dense_to_sparse_with_gradient);
}

}  // namespace kernels_torch
