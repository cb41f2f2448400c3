// The rules of a grouped convolution's arguments, for both executors.
#pragma once

#include <kernels/sparse_conv/detail/backward/validate.hpp>
#include <kernels/sparse_conv/detail/forward/validate.hpp>
#include <kernels/sparse_conv/grouped_args.hpp>

namespace kernels::detail::sparse_conv {

template <class Args>
bool is_depthwise(const Args& args) {
  return kernels::is_depthwise(args.groups, args.layer.in_channels, args.layer.out_channels);
}

template <class Args>
checker validate_groups(const char* call, const Args& args) {
  checker check = validate_shape(args.layer, call);
  check.size("groups", args.groups, 1, neighbor_map::max_channels);
  if (check.ok()) {
    check.require(args.layer.in_channels % args.groups == 0 && args.layer.out_channels % args.groups == 0, "groups",
                  "must divide in_channels and out_channels");
  }
  return check;
}

template <class T>
checker validate_shape(const grouped_conv_forward_args<T>& args) {
  return validate_groups("grouped_conv_forward", args);
}

template <class T, class W>
checker validate_shape(const grouped_conv_backward_args<T, W>& args) {
  return validate_groups("grouped_conv_backward", args);
}

template <class Args>
checker validate_grouped(const Args& args, built_storage::owner reader) {
  checker check = validate_shape(args);
  const auto& layer = args.layer;
  check_arrays(check, layer, reader, args.groups);
  if (is_depthwise(args) && layer.out_rows > 0 && !plan_access::is_identity(layer.plan)) {
    check.require(layer.neighbors != nullptr, "neighbors",
                  "must not be null: a plan is not enough for a depthwise layer");
  }
  return check;
}

}  // namespace kernels::detail::sparse_conv
