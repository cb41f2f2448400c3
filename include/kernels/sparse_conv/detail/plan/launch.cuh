// A plan on the GPU: built by a call of its own, or in the workspace of a call that was given none.
#pragma once

#include <cstddef>
#include <cstdint>

#include <kernels/sparse_conv/detail/halo/build.cuh>
#include <kernels/sparse_conv/detail/halo/gains.hpp>
#include <kernels/sparse_conv/detail/plan/build.cuh>
#include <kernels/sparse_conv/detail/plan/validate.hpp>

namespace kernels {
namespace detail::sparse_conv {

/// The caller's plan, or else the room to build one for a single call.
struct plan_source {
  const sparse_conv_plan* given;
  plan_layout own;
  plan_scratch scratch;

  plan_source(carver& memory, const sparse_conv_plan* plan, std::int64_t rows, std::int64_t taps)
      : given(plan), own(memory, plan == nullptr ? rows : 0, taps), scratch(memory, plan == nullptr ? rows : 0) {}
};

inline plan_storage given_plan(const sparse_conv_plan& plan) {
  carver storage(plan_access::storage(plan).memory.data);
  return {storage, plan.rows(), plan.taps(), plan.has_halos()};
}

template <int Lazy>
static plan_layout obtain_plan(launcher& launch, const plan_source& source, const map_view& map) {
  if (source.given != nullptr) return given_plan(*source.given).tiles;
  build_sorted_plan<Lazy>(launch, map, source.own, source.scratch);
  return source.own;
}

inline std::size_t plan_scratch_bytes(const sparse_conv_plan_args& args, bool by_place) {
  const bool sorts = validate_shape(args).ok() && args.sort_rows && !args.already_built && !args.identity;
  return sorts ? carved_bytes<plan_scratch>(args.rows, by_place, args.halos) : 0;
}

}  // namespace detail::sparse_conv

inline std::size_t plan_bytes(const gpu&, const sparse_conv_plan_args& args) {
  using namespace detail;
  using namespace detail::sparse_conv;
  return validate_shape(args).ok() ? carved_bytes<plan_storage>(args.rows, args.taps, args.halos) : 0;
}

template <int Lazy>
static bool halos_repay(const gpu& executor, const halos_repay_args& args) {
  return detail::sparse_conv::halos_repay_on(detail::make_launcher<Lazy>(executor).device(), args);
}

inline std::size_t workspace_bytes(const gpu&, const sparse_conv_plan_args& args) {
  return detail::sparse_conv::plan_scratch_bytes(args, true);  // the coordinates may have no address yet
}

template <int Lazy>
static status build_sparse_conv_plan(const gpu& executor, const sparse_conv_plan_args& args) {
  using namespace detail;
  using namespace detail::sparse_conv;
  const std::size_t bytes = plan_bytes(executor, args);
  auto check = validate(args, bytes);
  check.scratch("workspace", executor.workspace, plan_scratch_bytes(args, args.coords != nullptr));
  if (!check.ok()) return check.result();

  if (!args.already_built) {
    carver storage(args.storage.data);
    carver workspace(executor.workspace.data);
    const auto [plan, halos] = plan_storage(storage, args.rows, args.taps, args.halos);
    const map_view map = {{args.rows, args.row_count}, plan.taps, args.neighbors};
    auto launch = make_launcher<Lazy>(executor);
    if (args.identity) {
      launch(fill_identity_tiles<Lazy>, {.blocks = plan.tiles, .threads = tile_rows}, map.rows, plan);
    } else if (args.sort_rows) {
      const plan_scratch scratch(workspace, args.rows, args.coords != nullptr, args.halos);
      build_placed_plan<Lazy>(launch, map, plan, scratch, args.coords);
      build_halos<Lazy>(launch, args.neighbors, scratch.places.rows, halos, plan);
    } else {
      build_unsorted_plan<Lazy>(launch, map, plan);
    }
    if (!launch.ok()) return launch.result(check.call());
  }
  *args.plan = plan_access::make(args, {built_storage::owner::device, {args.storage.data, bytes}});
  return {};
}

}  // namespace kernels
