// The operators that look at the values of coordinates.
#include "coords_check.hpp"

#include "../core/autograd.hpp"

namespace kernels_torch {

/// Starts to count the rows that differ. The result is empty, and only serves await_changed_rows.
static at::Tensor compare_coords(const at::Tensor& coords, const at::Tensor& held) {
  const operation op("compare_coords", coords);
  op.require_device("held", held);
  op.require(coords.sizes() == held.sizes(), "coords must have shape ", held.sizes(), ", but has ", coords.sizes());
  const cells given(op, "coords", coords), expected(op, "held", held);
  return attach(empty_indices({0}, coords),
                std::make_shared<coords_check>(op, given, kernels::check_coordinates_args{.expected = expected.data()},
                                               "indices must be those that the layer's map was built for"));
}

static std::int64_t await_changed_rows(const at::Tensor& comparison) {
  const auto check = attached<coords_check>(comparison);
  TORCH_CHECK_VALUE(check != nullptr, "await_changed_rows: comparison must be the result of compare_coords");
  return check->faulty_rows();
}

/// Each row's batch, as int64.
static at::Tensor batches_of(const at::Tensor& coords, std::int64_t batches, at::IntArrayRef grid) {
  const operation op("batches_of", coords);
  const cells given(op, "coords", coords);
  at::Tensor column;
  inside_grid(op, given, batches, grid, [&] { column = given.packed().select(1, 0).to(at::kLong); });
  return column;
}

TORCH_LIBRARY_FRAGMENT(kernels_torch, library) {
  define(library, "compare_coords", "(Tensor coords, Tensor held) -> Tensor", compare_coords, of_integers());
  define(library, "await_changed_rows", "(Tensor comparison) -> int", await_changed_rows, of_integers());
  define(library, "batches_of", "(Tensor coords, SymInt batches, SymInt[] grid) -> Tensor", batches_of);
}

}  // namespace kernels_torch
