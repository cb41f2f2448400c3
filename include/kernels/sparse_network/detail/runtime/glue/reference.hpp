// The calls that join a network's layers, on the CPU.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include <kernels/detail/host/reference.hpp>
#include <kernels/sparse_network/detail/runtime/glue/parameter_args.hpp>
#include <kernels/sparse_network/detail/runtime/glue/rowwise_args.hpp>

namespace kernels::detail::sparse_network {

template <class T>
status perform(cpu_reference, const admit_args<T>& args) {
  const produced_rows rows = args.report();
  if (args.produced != nullptr) *args.produced = rows;
  if (args.out_coords != nullptr) std::copy_n(args.coords, std::int64_t{4} * rows.count, args.out_coords);
  for (std::int64_t row = 0; row < rows.count && args.out_features != nullptr; ++row) {
    T* end = std::copy_n(args.features + row * args.channels, args.channels, args.out_features + row * args.out_stride);
    std::fill_n(end, args.out_channels - args.channels, T{});
  }
  return {};
}

template <class T>
status perform(cpu_reference, const epilogue_args<T>& args) {
  const T* input = args.first_input != nullptr ? args.input + *args.first_input * args.input_stride : args.input;
  T* output = args.first_output != nullptr ? args.output + *args.first_output * args.output_stride : args.output;
  for (std::int64_t row = 0; row < args.rows.used(); ++row) {
    for (std::int64_t c = 0; c < args.channels; ++c) {
      double value = input != nullptr ? to_compute(input[row * args.input_stride + c]) : 0;
      if (args.scale != nullptr) value = value * args.scale[c] + args.shift[c];
      if (args.residual != nullptr) value += to_compute(args.residual[row * args.residual_stride + c]);
      output[row * args.output_stride + c] =
          round_to<T>(reference_activation(value, args.activation, args.leaky_slope));
    }
  }
  return {};
}

template <class T>
double rowwise_value(const rowwise_args<T>& args, std::int64_t row, std::int64_t c) {
  const auto a = [&](std::int64_t at) -> double { return to_compute(args.a[row * args.a_stride + at]); };
  const double b = args.b != nullptr ? to_compute(args.b[row * args.b_stride + c]) : 0;
  switch (args.function) {
    case row_function::product: return a(c) * b;
    case row_function::sigmoid: return 1 / (1 + std::exp(-a(c)));
    case row_function::tanh: return std::tanh(a(c));
    case row_function::sigmoid_gradient: return a(c) * b * (1 - b);
    case row_function::tanh_gradient: return a(c) * (1 - b * b);
    case row_function::shift:
      return c + args.offset >= 0 && c + args.offset < args.in_channels ? a(c + args.offset) : 0;
    case row_function::repeat: return a(c * args.in_channels / args.out_channels);
    case row_function::sum: break;
  }
  const std::int64_t run = args.in_channels / args.out_channels;
  double sum = 0;
  for (std::int64_t i = 0; i < run; ++i) sum += a(c * run + i);
  return sum;
}

template <class T>
status perform(cpu_reference, const rowwise_args<T>& args) {
  for (std::int64_t row = 0; row < args.rows.used(); ++row) {
    for (std::int64_t c = 0; c < args.out_channels; ++c)
      args.output[row * args.output_stride + c] = round_to<T>(rowwise_value(args, row, c));
  }
  return {};
}

template <class T>
void move_weight(const parameter_move& move, int out, int tap, int in) {
  const std::int64_t there = move.their_row(out, move.their_tap(tap)) + std::int64_t{in} * move.in_step;
  const T value = round_to<T>(in < move.ins ? read_parameter<T>(move.theirs, move.wide, there) : 0);
  static_cast<T*>(move.ours)[move.our_row(out, tap) + in] = value;
  if (move.transposed != nullptr) static_cast<T*>(move.transposed)[move.transposed_row(in, tap) + out] = value;
}

template <class T>
status perform(cpu_reference, const move_args<T>& args) {
  if (args.skip != nullptr && *args.skip != 0) return {};
  for (const parameter_move& move : std::span(args.moves, static_cast<std::size_t>(args.count))) {
    for (std::int64_t row = 0; row < std::int64_t{move.outs} * move.taps; ++row) {
      const auto out = static_cast<int>(row / move.taps), tap = static_cast<int>(row % move.taps);
      for (int in = 0; in < move.pitch; ++in) {
        if (move.kind == move_kind::weight) {
          move_weight<T>(move, out, tap, in);
        } else if (in < move.ins) {
          move.apply<T>(out, tap, in);
        }
      }
    }
  }
  return {};
}

template <class T>
status perform(cpu_reference, const fold_args<T>& args) {
  for (const parameter_fold& fold : std::span(args.folds, static_cast<std::size_t>(args.count))) {
    for (int channel = 0; channel < fold.channels; ++channel) fold.apply<T>(channel);
  }
  return {};
}

inline status perform(cpu_reference, const extent_args& args) {
  level_extent found = {};
  for (std::int64_t row = 0; row < args.rows.used(); ++row) {
    const std::int32_t* at = args.coords + 4 * row;
    found.batches = std::max(found.batches, args.size_for(at[0], 0));
    for (int i = 1; i < 4; ++i) found.grid[i - 1] = std::max(found.grid[i - 1], args.size_for(at[i], i));
    if (row > 0 && at[0] < at[-4]) ++found.unsorted;
  }
  *args.extent = found;
  return {};
}

inline status perform(cpu_reference, const window_extent_args& args) {
  args.apply();
  return {};
}

inline status perform(cpu_reference, const overflow_args& args) {
  if (args.flag != nullptr) *args.flag = 0;
  bool lost_rows = false;
  for (int level = 0; level < args.count; ++level) {
    if (args.sets_flag(level)) *args.flag = 1;
    lost_rows = lost_rows || args.loses_rows(level);
  }
  if (!args.spoils(lost_rows)) return {};
  for (const buffer& output : args.spoiled)
    std::fill_n(static_cast<std::byte*>(output.data), output.bytes, std::byte{0xff});
  return {};
}

/// The reference has no streams, and only copies.
inline status perform(cpu_reference, const runtime_args& args) {
  *args.found = runtime{};
  args.found->copy = [](void* target, const void* source, std::size_t bytes, CUstream_st*) {
    if (bytes > 0) std::memmove(target, source, bytes);
    return status();
  };
  return {};
}

}  // namespace kernels::detail::sparse_network
