// The rules for building a plan and for using one, for every executor.
#pragma once

#include <cstddef>
#include <cstdint>

#include <kernels/neighbor_map/detail/validate.hpp>
#include <kernels/sparse_conv/detail/halo/layout.hpp>
#include <kernels/sparse_conv/detail/plan/access.hpp>

namespace kernels::detail::sparse_conv {

/// The rules that sizing a buffer relies on. They read no pointer.
inline checker validate_shape(const sparse_conv_plan_args& args) {
  checker check("build_sparse_conv_plan");
  check.size("rows", args.rows, 0, max_sparse_rows);
  check.size("taps", args.taps, 1, max_taps);
  check.require(!args.halos || args.taps <= most_halo_taps, "taps", "must be at most 27 for a plan with halos",
                errc::unsupported);
  return check;
}

inline checker validate(const sparse_conv_plan_args& args, std::size_t storage_bytes) {
  checker check = validate_shape(args);
  check.require(!args.identity || args.taps == 1, "taps", "must be 1 for an identity plan");
  check.require(!args.identity || args.neighbors == nullptr, "neighbors", "must be null for an identity plan");
  check.require(!args.halos || (args.sort_rows && !args.identity), "halos", "need sort_rows, and no identity plan");
  check.require(!args.halos || args.already_built || args.rows == 0 || args.coords != nullptr, "coords",
                "must be given for a plan with halos");
  if (!args.already_built && !args.identity) check.reads("neighbors", args.neighbors, {args.rows, args.taps});
  if (!args.already_built) check.reads_optional("coords", args.coords, {args.rows, 4});
  check.reads_optional("row_count", args.row_count, {});
  check.scratch("storage", args.storage, storage_bytes);
  check.require(args.plan != nullptr, "plan", "must not be null");
  return check;
}

inline void check_plan(checker& check, const char* name, const sparse_conv_plan* plan, counted_rows rows,
                       std::int64_t taps, built_storage::owner reader) {
  if (plan == nullptr) return;
  neighbor_map::check_built(check, name, plan_access::storage(*plan), reader);
  check.require(plan->rows() == rows.capacity, name, "was built for another number of rows");
  check.require(plan_access::row_count(*plan) == rows.count, name, "was built with another pointer to a row count");
  check.require(plan->taps() == taps, name, "was built for another number of taps");
}

}  // namespace kernels::detail::sparse_conv
