// The Adam step, for one tensor or many. In the sparse kernel, a thread first works out which of its elements change,
// and then reads only their runs. It can take any tensor, but the dense kernel's short blocks keep the memory busier.
#pragma once

#include <cstdint>

#include <kernels/adam/detail/update.cuh>

namespace kernels::detail::adam {

/// Of the `visible` elements, those whose gradient is not zero. It keeps the gradients in shared memory, since
/// they would leave the cache before the last of them is used.
template <class Tensor, class Pack>
KERNELS_DEVICE std::uint32_t nonzero_elements(const Tensor& tensor, const typename Tensor::walk& walk,
                                              std::uint32_t visible, Pack (&kept)[Tensor::runs][step_threads]) {
  constexpr int width = Tensor::width;
  Pack grads[Tensor::runs];
  walk.load(tensor.grad, visible, grads);
#pragma unroll
  for (int run = 0; run < Tensor::runs; ++run) kept[run][thread_index()] = grads[run];
  std::uint32_t nonzero = 0;
#pragma unroll
  for (int i = 0; i < Tensor::runs * width; ++i)
    nonzero |= (to_compute(grads[i / width].get(i % width)) != 0 ? 1U : 0U) << i;
  return nonzero & visible;
}

template <class Tensor, int Capacity, int Groups>
static __global__ void __launch_bounds__(step_threads, (is_float<typename Tensor::compute> ? 768 : 512) / step_threads)
    sparse_adam_kernel(const __grid_constant__ step_batch<Tensor, Capacity, Groups> batch) {
  constexpr int width = Tensor::width;
  using walk_type = typename Tensor::walk;
  const int index = batch.own_tensor();
  await_previous_kernel();
  const Tensor& tensor = batch.tensors[index];
  const auto& group = batch.groups[tensor.group];
  __shared__ step_constants<typename Tensor::compute> constants;
  if (thread_index() == 0) constants = constants_of(group, tensor.step_count);
  walk_type walk(tensor.span, block_index() - batch.first_block[index]);
  if (tensor.span.visible != nullptr || tensor.row_steps != nullptr) walk.locate_rows();

  std::uint32_t pending = walk.visible_elements();
  __shared__ typename Tensor::grad_run kept[Tensor::runs][step_threads];
  const bool masked = group.settings.options.skip_zero_grad;
  if (masked) pending = nonzero_elements(tensor, walk, pending, kept);
  __syncthreads();
  if (constants.skip && !group.settings.zero_grad) pending = 0;
  const auto get_constants = [&]() -> const auto& { return constants; };

  // Each lane takes its own next run, so that a warp with scattered work waits for memory as few times as it can.
  while (pending != 0) {
    const int run = (__ffs(static_cast<int>(pending)) - 1) / width;
    const run_access<width> access = {walk.index(run), walk_type::mask_of(pending, run), walk.whole(run)};
    pending &= ~(all_of<width> << (run * width));
    std::int32_t row_steps[width] = {};
    if (tensor.row_steps != nullptr)
      walk.each_row(run, [&](int i, std::int64_t row) { row_steps[i] = tensor.row_steps[row]; });
    const auto* kept_grad = masked ? &kept[run][thread_index()] : nullptr;
    const auto correct = [&](int i, auto& functor) {
      if (i == 0 || row_steps[i] != row_steps[i - 1])
        row_correction<typename Tensor::compute>::of(group, constants.lr, row_steps[i]).apply(functor);
      return max(row_steps[i], 1);
    };
    if (tensor.has_extras) {
      update_run<true>(tensor, group, get_constants, access, kept_grad, correct);
    } else {
      update_run<false>(tensor, group, get_constants, access, kept_grad, correct);
    }
  }
}

/// Its registers are capped only where nothing spills: even a small spill costs 5% and more.
template <class Tensor, int Capacity, int Groups>
static __global__ void __launch_bounds__(step_threads, Tensor::compact ? 8 : 1)
    dense_adam_kernel(const __grid_constant__ step_batch<Tensor, Capacity, Groups> batch) {
  const int index = batch.own_tensor();
  await_previous_kernel();
  const Tensor& tensor = batch.tensors[index];
  const auto& group = batch.groups[tensor.group];
  __shared__ step_constants<typename Tensor::compute> constants;
  const typename Tensor::walk walk(tensor.span, block_index() - batch.first_block[index]);
  const std::uint32_t existing = walk.existing_elements();
#pragma unroll 1
  for (int run = 0; run < Tensor::runs; ++run) {
    const auto get_constants = [&]() -> const auto& {
      if (run == 0) {
        if (thread_index() == 0) constants = constants_of(group, tensor.step_count);
        __syncthreads();
      }
      return constants;
    };
    const run_access<Tensor::width> access = {walk.index(run), Tensor::walk::mask_of(existing, run), walk.whole(run)};
    const typename Tensor::grad_run* const no_kept_grad = nullptr;
    update_run<false>(tensor, group, get_constants, access, no_kept_grad, [](int, auto&) { return 0; });
  }
}

}  // namespace kernels::detail::adam
