// The gradient norm: a partial sum per block, then one block that adds them in order and derives the outputs.
#pragma once

#include <cstdint>

#include <kernels/adam/detail/walk.cuh>
#include <kernels/detail/device/reduce.cuh>

namespace kernels::detail::adam {

inline constexpr int squares_threads = 256;

template <class Grad>
struct norm_tensor {
  static constexpr int width = vector_elements<Grad>;
  static constexpr int runs = 32 / width < 8 ? 32 / width : 8;
  using walk = thread_walk<width, runs, squares_threads>;

  tensor_span span;
  const Grad* grad;
};

template <class Grad>
using norm_batch = tensor_batch<norm_tensor<Grad>, 256>;

template <class Grad>
static __global__ void __launch_bounds__(squares_threads)
    sum_squares(const __grid_constant__ norm_batch<Grad> batch, double* partial_sums) {
  using tensor_type = norm_tensor<Grad>;
  constexpr int width = tensor_type::width;
  const int index = batch.own_tensor();
  await_previous_kernel();
  const tensor_type& tensor = batch.tensors[index];
  typename tensor_type::walk walk(tensor.span, block_index() - batch.first_block[index]);
  if (tensor.span.visible != nullptr) walk.locate_rows();
  const std::uint32_t visible = walk.visible_elements();
  pack<Grad, width> grads[tensor_type::runs];
  walk.load(tensor.grad, visible, grads);

  compute_t<Grad> own = 0;
#pragma unroll
  for (int i = 0; i < tensor_type::runs * width; ++i) {
    const compute_t<Grad> value = to_compute(grads[i / width].get(i % width));
    if ((visible >> i & 1U) != 0) own = fma(value, value, own);
  }
  const double total = block_sum<double>(own);
  if (thread_index() == 0) partial_sums[block_index()] = total;
}

inline constexpr int norm_threads = 1024;

template <class Args>
static __global__ void __launch_bounds__(norm_threads)
    finish_norm(Args args, const double* partial_sums, std::int64_t count) {
  await_previous_kernel();
  double squares = 0;
#pragma unroll 8
  for (std::int64_t i = thread_index(); i < count; i += norm_threads) squares += partial_sums[i];
  squares = block_sum(squares);
  if (thread_index() != 0) return;

  if (args.other_squares != nullptr) squares += *args.other_squares;
  const double scale = args.scale != nullptr ? args.grad_scale * *args.scale : args.grad_scale;
  const double norm = fabs(scale) * sqrt(squares);
  const bool clips = args.max_norm > 0 && norm + 1e-6 > args.max_norm;
  if (args.squares != nullptr) *args.squares = squares;
  if (args.norm != nullptr) *args.norm = static_cast<float>(norm);
  if (args.clip_scale != nullptr)
    *args.clip_scale = static_cast<float>(clips ? scale * args.max_norm / (norm + 1e-6) : scale);
  if (args.skip != nullptr) *args.skip = isfinite(static_cast<float>(norm)) ? 0 : 1;
}

}  // namespace kernels::detail::adam
