// The calls that join a network's layers, on the CPU.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include <kernels/detail/host/reference.hpp>
#include <kernels/sparse_network/detail/runtime/glue/args.hpp>

namespace kernels::detail::sparse_network {

template <class T>
status perform(cpu_reference, const admit_args<T>& args) {
  *args.produced = args.report();
  for (std::int64_t row = 0; row < args.produced->count && args.out_coords != nullptr; ++row) {
    std::copy_n(args.coords + 4 * row, 4, args.out_coords + 4 * row);
    T* end = std::copy_n(args.features + row * args.channels, args.channels, args.out_features + row * args.out_stride);
    std::fill_n(end, args.out_channels - args.channels, T{});
  }
  return {};
}

template <class T>
status perform(cpu_reference, const epilogue_args<T>& args) {
  for (std::int64_t row = 0; row < args.rows.used(); ++row) {
    for (std::int64_t c = 0; c < args.channels; ++c) {
      double value = to_compute(args.input[row * args.input_stride + c]);
      if (args.scale != nullptr) value = value * args.scale[c] + args.shift[c];
      if (args.residual != nullptr) value += to_compute(args.residual[row * args.residual_stride + c]);
      args.output[row * args.output_stride + c] =
          round_to<T>(reference_activation(value, args.activation, args.leaky_slope));
    }
  }
  return {};
}

inline status perform(cpu_reference, const overflow_args& args) {
  const auto overflowed = [](const produced_rows& rows) { return rows.overflow != 0; };
  *args.flag = std::any_of(args.levels, args.levels + args.count, overflowed) ? 1 : 0;
  if (std::any_of(args.levels, args.levels + args.count, [&](const auto& rows) { return args.loses_rows(rows); }))
    std::fill_n(static_cast<std::byte*>(args.spoiled.data), args.spoiled.bytes, std::byte{0xff});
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
