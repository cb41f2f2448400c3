// The rules of summing_conv_forward's arguments, for both executors.
#pragma once

#include <cstdint>

#include <kernels/sparse_conv/detail/forward/validate.hpp>
#include <kernels/sparse_conv/summing_args.hpp>
#include <kernels/sparse_norm/args.hpp>

namespace kernels::detail::sparse_conv {

template <class T>
checker validate(const summing_conv_args<T>& args, std::int64_t parts, built_storage::owner reader) {
  const auto& layer = args.layer;
  checker check = validate_shape(layer, "summing_conv_forward");
  check_arrays(check, layer, reader);
  check.require(layer.plan != nullptr, "plan", "must not be null");
  check.require(layer.residual == nullptr, "residual", "must be null");
  check.require(layer.activation == activation::none && layer.pre_activation == nullptr, "activation", "must be none");
  check.require(parts > 0, "layer", "has a kernel that takes no sums: summing_parts is 0", errc::unsupported);
  if (check.ok()) check.writes("sums", args.sums, {parts, batch_norm_sums_length<std::int64_t>(layer.out_channels)});
  return check;
}

}  // namespace kernels::detail::sparse_conv
