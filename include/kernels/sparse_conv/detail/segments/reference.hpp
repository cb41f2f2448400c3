// reduce_segments and spread_segments on the CPU.
#pragma once

#include <cmath>
#include <cstdint>
#include <span>

#include <kernels/neighbor_map/detail/segments/reference.hpp>
#include <kernels/sparse_conv/detail/segments/validate.hpp>

namespace kernels {

template <element T>
status reduce_segments(cpu_reference, const reduce_segments_args<T>& args) {
  using namespace detail;
  if (const auto check = sparse_conv::validate(args); !check.ok()) return check.result();
  for (std::int64_t segment = 0; segment < neighbor_map::used_segments(args.segments); ++segment) {
    const std::span<const std::int32_t> members = neighbor_map::members_of(args.segments, segment);
    for (std::int64_t c = 0; c < args.channels; ++c) {
      double sum = 0, largest = 0;
      std::int32_t chosen = no_neighbor;
      for (const std::int32_t row : members) {
        const double value = to_compute(args.input[row * row_stride(args.input_stride, args.channels) + c]);
        sum += value;
        if (chosen != no_neighbor && (std::isnan(largest) || value <= largest)) continue;
        largest = value;
        chosen = row;
      }
      if (args.kind == reduction::average && !members.empty()) sum /= static_cast<double>(members.size());
      args.output[segment * row_stride(args.output_stride, args.channels) + c] =
          round_to<T>(args.kind == reduction::max ? largest : sum);
      if (args.chosen_rows != nullptr) args.chosen_rows[segment * args.channels + c] = chosen;
    }
  }
  return {};
}

template <element T>
status spread_segments(cpu_reference, const spread_segments_args<T>& args) {
  using namespace detail;
  if (const auto check = sparse_conv::validate(args); !check.ok()) return check.result();
  for (std::int64_t row = 0; row < neighbor_map::used_rows(args.segments); ++row) {
    const std::int64_t segment = neighbor_map::segment_with(args.segments, row);
    for (std::int64_t c = 0; c < args.channels; ++c) {
      double value = 0;
      if (segment != no_neighbor &&
          (args.kind != reduction::max || args.chosen_rows[segment * args.channels + c] == row)) {
        value = to_compute(args.input[segment * row_stride(args.input_stride, args.channels) + c]);
        if (args.kind == reduction::average) value /= neighbor_map::size_of_segment(args.segments, segment);
      }
      args.output[row * row_stride(args.output_stride, args.channels) + c] = round_to<T>(value);
    }
  }
  return {};
}

}  // namespace kernels
