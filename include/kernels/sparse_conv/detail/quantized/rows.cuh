// quantize_rows on the GPU.
#pragma once

#include <cstdint>

#include <kernels/detail/device/codes.cuh>
#include <kernels/detail/device/row_runs.cuh>
#include <kernels/sparse_conv/detail/quantized/devices.hpp>
#include <kernels/sparse_conv/detail/quantized/validate.hpp>

namespace kernels {
namespace detail::sparse_conv {

template <class T, class Pair>
static __global__ void round_rows_to_codes(counted_rows rows, run_matrix<const T> input, const float* factors,
                                           run_matrix<code> codes, std::int32_t* not_finite) {
  constexpr int n = vector_elements<T>;
  await_previous_kernel();
  finite_watch watch;
  input.for_each_run(rows.used(), [&](std::int64_t row, int channel) {
    const run_of<T> run = input.load(row, channel);
    pack<float, n> own = {};
    if (factors != nullptr) own = load_channels<n>(factors, channel, input.channels);
    float values[n];
#pragma unroll
    for (int i = 0; i < n; ++i) values[i] = watch(to_compute(run.get(i))) * (factors != nullptr ? own.get(i) : 1);
    code* target = codes.data + row * codes.stride + channel;
    if (channel + n <= codes.channels && is_aligned(target, n)) {
      store_aligned<n>(target, round_to_codes<Pair>(values));
    } else {
      store_elements<n>(target, round_to_codes<Pair>(values), codes.channels - channel);
    }
  });
  watch.report(not_finite);
}

template <int Lazy>
static void launch_rounding(launcher& launch, const quantize_rows_args& args) {
  with_element_type(args.input.type, [&]<class T>() {
    if constexpr (!is_double<T>) {
      const run_matrix input(static_cast<const T*>(args.input.data), args.input_stride, args.channels);
      launch(
          args.codes.type == tensor_type::int8 ? round_rows_to_codes<T, int8_pair> : round_rows_to_codes<T, e4m3_pair>,
          launch.looping_over(args.rows * input.runs_per_row()), {args.rows, args.row_count}, input, args.code_factor,
          {static_cast<code*>(args.codes.data), args.codes_stride, args.channels}, args.not_finite);
    }
  });
}

}  // namespace detail::sparse_conv

template <int Lazy>
static status quantize_rows(const gpu& executor, const quantize_rows_args& args) {
  using namespace detail;
  using namespace detail::sparse_conv;
  checker check = validate(args);
  if (!check.ok()) return check.result();
  auto launch = make_launcher<Lazy>(executor);
  if (!launch.ok()) return launch.result(check.call());
  if (args.codes.type == tensor_type::float8_e4m3) check_format(check, "codes", args.codes.type, launch.device());
  if (!check.ok()) return check.result();
  launch_rounding<Lazy>(launch, args);
  return launch.result(check.call());
}

}  // namespace kernels
