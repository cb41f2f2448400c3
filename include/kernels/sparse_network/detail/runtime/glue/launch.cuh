// The calls that join a network's layers, on the GPU.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>

#include <kernels/detail/device/activation.cuh>
#include <kernels/detail/device/row_runs.cuh>
#include <kernels/detail/format.hpp>
#include <kernels/neighbor_map/detail/table/search.cuh>
#include <kernels/sparse_network/detail/runtime/glue/args.hpp>

namespace kernels::detail::sparse_network {

template <class T>
static __global__ void admit_rows(admit_args<T> args, run_matrix<const T> features, run_matrix<T> out_features) {
  await_previous_kernel();
  const produced_rows rows = args.report();
  if (grid_thread_index() == 0 && args.produced != nullptr) *args.produced = rows;
  features.for_each_run(rows.count, [&](std::int64_t row, int channel) {
    if (channel == 0 && args.out_coords != nullptr)
      neighbor_map::store_voxel(args.out_coords, row, neighbor_map::load_voxel(args.coords, row));
    if (args.out_features != nullptr) out_features.store(row, channel, features.load(row, channel));
  });
}

template <class T>
static __global__ void apply_epilogue(epilogue_args<T> args, run_matrix<const T> input, run_matrix<const T> residual,
                                      run_matrix<T> output) {
  constexpr int n = vector_elements<T>;
  await_previous_kernel();
  if (args.first_input != nullptr) input.data += *args.first_input * input.stride;
  if (args.first_output != nullptr) output.data += *args.first_output * output.stride;
  input.for_each_run(args.rows.used(), [&](std::int64_t row, int channel) {
    const pack<T, n> given = input.data != nullptr ? input.load(row, channel) : pack<T, n>{};
    const pack<T, n> added = residual.data != nullptr ? residual.load(row, channel) : pack<T, n>{};
    compute_t<T> values[1][n];
#pragma unroll
    for (int i = 0; i < n; ++i) {
      values[0][i] = to_compute(given.get(i));
      if (args.scale != nullptr && channel + i < input.channels)
        values[0][i] = rounded::multiply_add(values[0][i], args.scale[channel + i], args.shift[channel + i]);
      if (residual.data != nullptr) values[0][i] += to_compute(added.get(i));
    }
    activate<is_16_bit<T>>(args.activation, static_cast<compute_t<T>>(args.leaky_slope), values);
    output.store(row, channel, round_pack<T>(values[0]));
  });
}

template <int Lazy>
static __global__ void flag_overflow(const __grid_constant__ overflow_args args) {
  await_previous_kernel();
  int overflow = 0, lost = 0;
  for (int level = lane_index(); level < args.count; level += warp_size) {
    overflow |= args.sets_flag(level) ? 1 : 0;
    lost |= args.loses_rows(level) ? 1 : 0;
  }
  overflow = __any_sync(all_lanes, overflow);
  if (grid_thread_index() == 0 && args.flag != nullptr) *args.flag = overflow != 0 ? 1 : 0;
  if (!args.spoils(__any_sync(all_lanes, lost) != 0)) return;
  for (const buffer& output : args.spoiled) {
    const auto halves = static_cast<std::int64_t>(output.bytes / 2);
    for (std::int64_t i = grid_thread_index(); i < halves; i += grid_thread_count())
      static_cast<std::int16_t*>(output.data)[i] = -1;
  }
}

template <class T>
static status perform(const gpu& executor, const admit_args<T>& given) {
  using F = format_t<T>;
  const auto args = bit_cast<admit_args<F>>(given);
  const run_matrix features(args.features, 0,
                            args.out_features != nullptr ? args.channels
                            : args.out_coords != nullptr ? 1
                                                         : 0);
  auto launch = make_launcher(executor);
  launch(admit_rows<F>, launch.looping_over(std::max<std::int64_t>(args.capacity * features.runs_per_row(), 1)), args,
         features, run_matrix(args.out_features, args.out_stride, args.out_channels));
  return launch.result("input");
}

template <class T>
static status perform(const gpu& executor, const epilogue_args<T>& given) {
  using F = format_t<T>;
  const auto args = bit_cast<epilogue_args<F>>(given);
  const run_matrix input(args.input, args.input_stride, args.channels);
  auto launch = make_launcher(executor);
  launch(apply_epilogue<F>, launch.looping_over(args.rows.capacity * input.runs_per_row()), args, input,
         run_matrix(args.residual, args.residual_stride, args.channels),
         run_matrix(args.output, args.output_stride, args.channels));
  return launch.result("epilogue");
}

template <int Lazy = 0>
static status perform(const gpu& executor, const overflow_args& args) {
  auto launch = make_launcher<Lazy>(executor);
  launch(flag_overflow<Lazy>, {.blocks = args.spoiled[0].bytes > 0 ? launch.device().multiprocessors : 1}, args);
  return launch.result("overflow");
}

template <int Lazy = 0>
static status perform(const gpu&, const runtime_args& args) {
  static constexpr auto outcome = [](const char* call, cudaError_t error) {
    return error == cudaSuccess ? status()
                                : status(errc::cuda_error, "", {call, ": ", cudaGetErrorString(error)}, error);
  };
  runtime& found = *args.found;
  found.make_stream = [](std::shared_ptr<CUstream_st>& made, bool urgent) {
    int lowest = 0, highest = 0;
    cudaStream_t stream = nullptr;
    cudaError_t error = cudaDeviceGetStreamPriorityRange(&lowest, &highest);
    if (error == cudaSuccess)
      error = cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, urgent ? highest : lowest);
    if (error == cudaSuccess) made.reset(stream, cudaStreamDestroy);
    return outcome("cudaStreamCreate", error);
  };
  found.make_event = [](std::shared_ptr<CUevent_st>& made) {
    cudaEvent_t event = nullptr;
    const cudaError_t error = cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
    if (error == cudaSuccess) made.reset(event, cudaEventDestroy);
    return outcome("cudaEventCreate", error);
  };
  found.record = [](cudaEvent_t event, cudaStream_t stream) {
    return outcome("cudaEventRecord", cudaEventRecord(event, stream));
  };
  found.wait = [](cudaStream_t stream, cudaEvent_t event) {
    return outcome("cudaStreamWaitEvent", cudaStreamWaitEvent(stream, event));
  };
  found.copy = [](void* target, const void* source, std::size_t bytes, cudaStream_t stream) {
    const cudaError_t error = cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, stream);
    return outcome("cudaMemcpy", error == cudaSuccess ? cudaStreamSynchronize(stream) : error);
  };
  return {};
}

}  // namespace kernels::detail::sparse_network
