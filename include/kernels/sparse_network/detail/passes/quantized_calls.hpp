// The calls of a pass that read or write codes.
#pragma once

#include <cstdint>

#include <kernels/sparse_network/detail/passes/pass_arrays.hpp>

namespace kernels::detail::sparse_network {

/// Rounds `part` into the codes of `whole`, from `column` on.
template <class T>
quantize_rows_args quantize_call(pass_arrays<T>& arrays, int part, int whole, std::int64_t column) {
  const network_rows<T> in = arrays.features(part);
  const network_rows<code> out = arrays.codes(whole);
  return {.rows = in.capacity,
          .channels = in.channels,
          .input = in.features,
          .code_factor = moved(arrays.code_vector(whole, code_slot::factor), column),
          .codes = {moved(out.features, column), arrays.plan.code_type},
          .input_stride = in.stride,
          .codes_stride = out.stride,
          .row_count = in.count,
          .not_finite = arrays.not_finite()};
}

template <class T>
quantized_conv_args quantized_call(pass_arrays<T>& arrays, const planned_operation& launch, const used_map& map) {
  const code_slices& slices = arrays.plan.codes;
  const tensor_type type = arrays.plan.code_type;
  const network_rows<code> in = arrays.codes(launch.inputs[0]);
  const sparse_level& voxels = arrays.voxels_of(launch.result);
  const auto vector = [&](vector_slot slot) { return reinterpret_cast<const float*>(arrays.vector(launch, slot)); };
  quantized_conv_args call = {.in_rows = in.capacity,
                              .out_rows = voxels.rows,
                              .in_channels = in.channels,
                              .out_channels = arrays.net.nodes[launch.result].channels,
                              .taps = map.links.taps,
                              .input = {in.features, type},
                              .weight = {arrays.weight(launch), type},
                              .neighbors = map.links.neighbors,
                              .plan = map.plan,
                              .scale = vector(vector_slot::scale),
                              .shift = vector(vector_slot::shift),
                              .input_stride = in.stride,
                              .out_count = voxels.count,
                              .expected_rows = arrays.expected_rows(voxels.rows),
                              .tight_workspace = true,
                              .not_finite = arrays.not_finite()};
  arrays.set_activation(call, launch);
  if (launch.residual != none && slices.has_codes(launch.residual)) {
    const network_rows<code> added = arrays.codes(launch.residual);
    call.residual = {added.features, type};
    call.residual_stride = added.stride;
    call.residual_scale = arrays.code_vector(launch.residual, code_slot::scale);
  } else if (launch.residual != none) {
    const network_rows<T> added = arrays.features(launch.residual);
    call.residual = added.features;
    call.residual_stride = added.stride;
  }
  if (slices.is_wide[launch.result]) {
    const network_rows<T> out = arrays.features(launch.result);
    call.output = out.features;
    call.output_stride = out.stride;
  }
  if (slices.has_codes(launch.result)) {
    const network_rows<code> out = arrays.codes(launch.result);
    call.codes = {out.features, type};
    call.codes_stride = out.stride;
    call.code_factor = arrays.code_vector(launch.result, code_slot::factor);
  }
  return call;
}

}  // namespace kernels::detail::sparse_network
