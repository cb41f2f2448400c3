// The library's access to the private parts of a sparse_conv_plan.
#pragma once

#include <atomic>
#include <cstdint>

#include <kernels/sparse_conv/args.hpp>

namespace kernels::detail::sparse_conv {

struct plan_access {
  /// One that has not been built, and that every call refuses.
  static sparse_conv_plan outline(const sparse_conv_plan_args& args) {
    sparse_conv_plan plan;
    plan.halos_ = args.halos;
    return plan;
  }

  static sparse_conv_plan make(const sparse_conv_plan_args& args, built_storage storage) {
    sparse_conv_plan plan = outline(args);
    plan.rows_ = args.rows;
    plan.taps_ = args.taps;
    plan.row_count_ = args.row_count;
    plan.identity_ = args.identity;
    static std::atomic<std::uint64_t> builds = 0;
    plan.serial_ = args.already_built ? 0 : ++builds;
    plan.storage_ = storage;
    return plan;
  }
  static const built_storage& storage(const sparse_conv_plan& plan) { return plan.storage_; }
  static const std::int32_t* row_count(const sparse_conv_plan& plan) { return plan.row_count_; }
  /// Tells two builds in the same storage apart.
  static std::uint64_t serial(const sparse_conv_plan& plan) { return plan.serial_; }
  static bool is_identity(const sparse_conv_plan* plan) { return plan != nullptr && plan->identity_; }
};

}  // namespace kernels::detail::sparse_conv
