// gather_rows and its gradient on the CPU.
#pragma once

#include <cstdint>
#include <vector>

#include <kernels/detail/host/reference.hpp>
#include <kernels/sparse_conv/detail/gather/validate.hpp>

namespace kernels {
namespace detail::sparse_conv {

/// Each entry of the map adds its weight times a row of `from` to one of `to`: the input to the output, or back.
template <class Args, class T>
void add_along_entries(const Args& args, bool back, const T* from, std::int64_t from_stride, T* to,
                       std::int64_t to_stride) {
  const std::int64_t in_rows = counted_rows{args.in_rows, args.in_count}.used();
  const std::int64_t out_rows = counted_rows{args.out_rows, args.out_count}.used();
  const extent target = {back ? in_rows : out_rows, args.channels, to_stride};
  std::vector<double> sums(static_cast<std::size_t>(target.rows * target.cols));
  for (std::int64_t entry = 0; entry < out_rows * args.taps; ++entry) {
    const std::int64_t in = args.neighbors[entry], out = entry / args.taps;
    if (in < 0 || in >= in_rows) continue;
    const double weight = args.weights != nullptr ? args.weights[entry] : 1;
    for (std::int64_t c = 0; c < args.channels; ++c)
      sums[(back ? in : out) * args.channels + c] +=
          weight * to_compute(from[(back ? out : in) * row_stride(from_stride, args.channels) + c]);
  }
  store_doubles(sums, to, target, false);
}

}  // namespace detail::sparse_conv

template <element T>
status gather_rows(cpu_reference, const gather_rows_args<T>& args) {
  using namespace detail::sparse_conv;
  if (const auto check = validate(args); !check.ok()) return check.result();
  add_along_entries(args, false, args.input, args.input_stride, args.output, args.output_stride);
  return {};
}

template <element T>
status gather_rows_backward(cpu_reference, const gather_rows_backward_args<T>& args) {
  using namespace detail::sparse_conv;
  if (const auto check = validate(args); !check.ok()) return check.result();
  add_along_entries(args, true, args.d_output, args.d_output_stride, args.d_input, args.d_input_stride);
  return {};
}

}  // namespace kernels
