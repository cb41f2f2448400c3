// A plan on the CPU only records its shape: the reference reads the map itself.
#pragma once

#include <kernels/sparse_conv/detail/plan/validate.hpp>

namespace kernels {

inline status build_sparse_conv_plan(cpu_reference, const sparse_conv_plan_args& args) {
  using namespace detail;
  using namespace detail::sparse_conv;
  if (const auto check = validate(args, 0); !check.ok()) return check.result();
  *args.plan = plan_access::make(args, {.built_on = built_storage::owner::host});
  return {};
}

}  // namespace kernels
