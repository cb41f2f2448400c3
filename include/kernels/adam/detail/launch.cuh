// adam on the GPU: packs tensors into as few launches as their descriptions fit in.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>

#include <kernels/adam/detail/count_kernels.cuh>
#include <kernels/adam/detail/norm_kernel.cuh>
#include <kernels/adam/detail/rows_kernel.cuh>
#include <kernels/adam/detail/step_kernel.cuh>
#include <kernels/adam/detail/tuning.hpp>
#include <kernels/adam/detail/validate.hpp>
#include <kernels/detail/format.hpp>
#include <kernels/detail/host/carver.hpp>

namespace kernels {
namespace detail::adam {

/// Kernel parameters may take 32 KB, but all of them are copied at each launch: short lists use a small batch.
inline constexpr int short_list = 8;
inline constexpr int long_list = 200;
inline constexpr int long_list_groups = 24;

template <bool Dense, bool Compact, class T, class Grad, class State>
auto describe(const adam_args<T, Grad, State>& args) {
  using stored = std::conditional_t<Compact, packed_moments, format_t<State>>;
  using tensor = step_tensor<format_t<T>, format_t<Grad>, stored, Dense>;
  const auto as_stored = [](void* array) { return static_cast<stored*>(array); };
  return tensor{
      .span = span_of<tensor::width>(args, args.param, args.grad, args.exp_avg, args.exp_avg_sq, args.max_exp_avg_sq,
                                     args.master, args.lr_scale, args.moments, args.correction),
      .param = as_format(args.param),
      .grad = as_format(const_cast<Grad*>(args.grad)),
      .exp_avg = Compact ? as_stored(args.moments) : as_stored(args.exp_avg),
      .exp_avg_sq = as_stored(args.exp_avg_sq),
      .max_exp_avg_sq = as_stored(args.max_exp_avg_sq),
      .master = args.master,
      .correction = reinterpret_cast<correction_byte*>(args.correction),
      .lr_scale = args.lr_scale,
      .row_steps = args.row_steps,
      .step_count = args.step_count,
      .tensor_id = args.rounding.tensor_id,
      .first_index = args.rounding.first_index,
      .group = 0,
      .has_extras = has_extras(args)};
}

template <class Compute>
void set_group(step_group<Compute>& group, const step_settings& settings) {
  const adam_options& options = settings.options;
  group = step_group<Compute>{settings, adam_functor<Compute>(options, settings.step),
                              static_cast<Compute>(std::log(options.beta1)),
                              static_cast<Compute>(std::log(options.beta2)), share_drag(options.beta1)};
}

enum class step_kernel { dense, sparse, rows };

/// Takes the tensors whose moments are compact, or the others.
template <step_kernel Kernel, bool Compact, int Capacity, int Groups, class Args>
static void launch_batches(launcher& launch, std::span<const Args> list) {
  constexpr bool dense = Kernel == step_kernel::dense;
  using tensor_type = decltype(describe<dense, Compact>(list[0]));
  step_batch<tensor_type, Capacity, Groups> batch;
  static_assert(sizeof(batch) <= 32764);
  [[maybe_unused]] const bool extras = Kernel == step_kernel::rows && std::ranges::any_of(list, has_extras<Args>);
  const auto flush = [&] {
    const launch_shape shape = {batch.blocks(), step_threads};
    if constexpr (Kernel == step_kernel::rows) {
      launch(extras ? rows_adam_kernel<tensor_type, Capacity, Groups, true>
                    : rows_adam_kernel<tensor_type, Capacity, Groups, false>,
             {batch.blocks(), rows_threads}, batch);
    } else if constexpr (dense) {
      launch(dense_adam_kernel<tensor_type, Capacity, Groups>, shape, batch);
    } else {
      launch(sparse_adam_kernel<tensor_type, Capacity, Groups>, shape, batch);
    }
    batch.size = 0;
    batch.group_count = 0;
  };

  for (const Args& args : list) {
    if (args.count == 0 || (args.moments != nullptr) != Compact) continue;
    tensor_type tensor = describe<dense, Compact>(args);
    const std::int64_t blocks =
        Kernel == step_kernel::rows ? blocks_of_rows(tensor.span) : tensor_type::walk::blocks(tensor.span);
    const step_settings settings = {args.options,
                                    args.scalars,
                                    args.step,
                                    args.rounding.seed,
                                    args.rounding.stochastic,
                                    args.zero_grad,
                                    args.scale_grad_in_place};
    while (tensor.group < batch.group_count && batch.groups[tensor.group].settings != settings) ++tensor.group;
    if (!batch.has_room(blocks) || tensor.group == Groups) {
      flush();
      tensor.group = 0;
    }
    if (tensor.group == batch.group_count) set_group(batch.groups[batch.group_count++], settings);
    batch.push(tensor, blocks);
  }
  flush();
}

template <int Capacity, class Args>
static void launch_counts(launcher& launch, std::span<const Args> list) {
  count_batch<Capacity> batch;
  const auto flush = [&] {
    launch(advance_counts<Capacity>, thread_per_item(batch.size, warp_size), batch);
    batch.size = 0;
  };
  for (const Args& args : list) {
    if (args.step_count != nullptr) batch.entries[batch.size++] = {args.step_count, args.scalars.skip};
    if (batch.size == Capacity) flush();
  }
  flush();
}

template <bool Compact, int Capacity, int Groups, class Args>
static void launch_updates(launcher& launch, std::span<const Args> list) {
  const auto all_are = [&](bool (*suited)(const Args&)) {
    return std::ranges::all_of(list,
                               [&](const Args& args) { return (args.moments != nullptr) != Compact || suited(args); });
  };
  if (all_are(is_dense)) {
    launch_batches<step_kernel::dense, Compact, Capacity, Groups>(launch, list);
  } else if (all_are(has_narrow_rows)) {
    launch_batches<step_kernel::rows, Compact, short_list, short_list>(launch, list);
  } else {
    launch_batches<step_kernel::sparse, Compact, Capacity, Groups>(launch, list);
  }
}

template <int Capacity, int Groups, class T, class Grad, class State>
static void launch_steps(launcher& launch, std::span<const adam_args<T, Grad, State>> list) {
  launch_counts<5 * Capacity>(launch, list);
  launch_updates<false, Capacity, Groups>(launch, list);
  if constexpr (takes_compact_moments<T, State>) launch_updates<true, Capacity, Groups>(launch, list);
}

template <int Lazy>
static __global__ void convert_state(adam_convert_args args) {
  await_previous_kernel();
  for (std::int64_t i = grid_thread_index(); i < args.count; i += grid_thread_count()) convert_element(args, i);
}

/// The order of a sum must not depend on alignment, so its runs always start at the first element: `lead` is 0.
template <class Args>
auto describe_gradient(const Args& args) {
  const auto* grad = as_format(args.grad);
  const tensor_span span = {args.count, args.visible, static_cast<std::uint32_t>(args.row_width), 0,
                            is_aligned(grad, vector_bytes)};
  return norm_tensor<std::remove_cvref_t<decltype(*grad)>>{span, grad};
}

struct norm_workspace {
  std::int64_t count = 0;
  double* partial_sums;

  template <class T, class Grad, class State>
  norm_workspace(carver& memory, const adam_grad_norm_args<T, Grad, State>& args) {
    for (std::int64_t i = 0; i < args.count; ++i) {
      count += norm_tensor<format_t<Grad>>::walk::blocks(describe_gradient(args.tensors[i]).span);
    }
    partial_sums = memory.take<double>(count);
  }
};

}  // namespace detail::adam

template <class T, class Grad, class State>
std::size_t workspace_bytes(const gpu&, const adam_grad_norm_args<T, Grad, State>& args) {
  using namespace detail;
  using namespace detail::adam;
  return validate_shape(args).ok() ? carved_bytes<norm_workspace>(args) : 0;
}

template <element T, element Grad, element State>
static status adam_step(const gpu& executor, const adam_args<T, Grad, State>& args) {
  using namespace detail;
  using namespace detail::adam;
  const auto check = validate(args);
  if (!check.ok()) return check.result();
  auto launch = make_launcher(executor);
  if constexpr (holds_moments<State>) {
    launch_steps<short_list, short_list>(launch, std::span(&args, 1));
  }
  return launch.result(check.call());
}

template <element T, element Grad, element State>
static status adam_step_list(const gpu& executor, const adam_list_args<T, Grad, State>& args) {
  using namespace detail;
  using namespace detail::adam;
  const auto check = validate(args);
  if (!check.ok()) return check.result();
  auto launch = make_launcher(executor);
  if constexpr (holds_moments<State>) {
    const std::span list(args.tensors, static_cast<std::size_t>(args.count));
    if (args.count <= short_list) {
      launch_steps<short_list, short_list>(launch, list);
    } else {
      launch_steps<long_list, long_list_groups>(launch, list);
    }
  }
  return launch.result(check.call());
}

template <element T, element Grad, element State>
static status adam_grad_norm(const gpu& executor, const adam_grad_norm_args<T, Grad, State>& args) {
  using namespace detail;
  using namespace detail::adam;
  const auto check = validate(args, executor.workspace, workspace_bytes(executor, args));
  if (!check.ok()) return check.result();
  auto launch = make_launcher(executor);
  carver memory(executor.workspace.data);
  const norm_workspace workspace(memory, args);

  norm_batch<format_t<Grad>> batch;
  double* partial_sums = workspace.partial_sums;
  const auto flush = [&] {
    launch(sum_squares<format_t<Grad>>, {batch.blocks(), squares_threads}, batch, partial_sums);
    partial_sums += batch.blocks();
    batch.size = 0;
  };
  for (std::int64_t i = 0; i < args.count; ++i) {
    const auto tensor = describe_gradient(args.tensors[i]);
    const std::int64_t blocks = decltype(tensor)::walk::blocks(tensor.span);
    if (blocks == 0) continue;
    if (!batch.has_room(blocks)) flush();
    batch.push(tensor, blocks);
  }
  flush();
  launch(finish_norm<adam_grad_norm_args<T, Grad, State>>, {1, norm_threads}, args, workspace.partial_sums,
         workspace.count);
  return launch.result(check.call());
}

template <int Lazy>
static status adam_advance_steps(const gpu& executor, const adam_advance_args& args) {
  using namespace detail;
  using namespace detail::adam;
  const auto check = validate(args);
  if (!check.ok()) return check.result();
  auto launch = make_launcher<Lazy>(executor);
  launch(advance_steps<Lazy>, thread_per_item(std::min<std::int64_t>(args.rows, 1 << 24)), args);
  return launch.result(check.call());
}

template <int Lazy>
static status adam_convert_state(const gpu& executor, const adam_convert_args& args) {
  using namespace detail;
  using namespace detail::adam;
  const auto check = validate(args);
  if (!check.ok()) return check.result();
  auto launch = make_launcher<Lazy>(executor);
  launch(convert_state<Lazy>, thread_per_item(std::min<std::int64_t>(args.count, 1 << 24)), args);
  return launch.result(check.call());
}

}  // namespace kernels
