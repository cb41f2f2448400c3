// summing_conv_forward on the GPU. Its kernels are those whose blocks last for the whole call, and so leave few parts.
#pragma once

#include <cstddef>
#include <cstdint>

#include <kernels/sparse_conv/detail/forward/launch.cuh>
#include <kernels/sparse_conv/detail/summing/validate.hpp>

namespace kernels {
namespace detail::sparse_conv {

/// One kernel must write all the parts.
inline constexpr premises summing_premises = {.may_stand_by = false};

/// 0 if the chosen kernel takes no sums.
template <class T>
int summing_blocks(const sparse_conv_forward_args<T>& layer, const conv_choice& chosen, const device_traits& device) {
  const auto output = make_output(layer, nullptr, no_epilogue{});
  if (!output.aligned || !can_take_sums(chosen.config, chosen.shape, device)) return 0;
  if (chosen.uses_halos()) return halo_blocks(chosen.shape.rows, device);
  const auto tiles = static_cast<int>(ceil_div(chosen.shape.rows, tile_rows));
  return chosen.config.path == sparse_conv_path::narrow
             ? narrow_blocks(tiles, 1, device)
             : wgmma_blocks(tiles, wgmma_block(chosen.config.columns, false), chosen.config.alone, device);
}

template <class T>
static void launch_summing(launcher& launch, const sparse_conv_forward_args<T>& layer, const conv_config& config,
                           const conv_problem<format_t<T>>& problem, double* parts) {
  const auto output = [&](int warps, int shared_bytes) {
    return make_output(layer, nullptr, output_sums{parts, config.columns, warps, shared_bytes});
  };
  if (config.path == sparse_conv_path::wgmma) {
    return with_constant<wgmma_widths, summing_wgmma_widths>(config.columns, [&](auto width) {
      using tiling = wgmma_tiling<decltype(width)::value>;
      static_assert(tiling::shared_bytes + summing_bytes(tiling::columns, tiling::consumer_warps) <= tiling::most_bytes,
                    "the totals must not cost a stage, or a resident block");
      launch_wgmma<tiling>(launch, problem, output(tiling::consumer_warps, tiling::shared_bytes));
    });
  }
  with_constant<narrow_depths>(config.depth, [&](auto depth) {
    with_constant<narrow_widths>(config.columns, [&](auto width) {
      using tiling = narrow_tiling<decltype(depth)::value, decltype(width)::value>;
      launch_narrow<tiling>(launch, problem, output(tiling::warps, problem.plan.taps * tiling::tap_bytes), true);
    });
  });
}

}  // namespace detail::sparse_conv

template <element T>
static std::size_t summing_parts(const gpu& executor, const summing_conv_args<T>& args) {
  using namespace detail::sparse_conv;
  if (!validate_shape(args.layer).ok()) return 0;
  const detail::device_traits device = detail::make_launcher(executor).device();
  return static_cast<std::size_t>(
      summing_blocks(args.layer, conv_choice(args.layer, device, summing_premises), device));
}

template <element T>
static std::size_t workspace_bytes(const gpu& executor, const summing_conv_args<T>& args) {
  return workspace_bytes(executor, args.layer);
}

template <element T>
static status summing_conv_forward(const gpu& executor, const summing_conv_args<T>& args) {
  using namespace detail;
  using namespace detail::sparse_conv;
  auto check = validate(args, static_cast<std::int64_t>(summing_parts(executor, args)), built_storage::owner::device);
  if (!check.ok()) return check.result();
  auto launch = make_launcher(executor);
  const conv_choice chosen(args.layer, launch.device(), summing_premises);
  check.scratch("workspace", executor.workspace, carved_bytes<conv_scratch<T>>(args.layer, chosen));
  if (!check.ok()) return check.result();
  if constexpr (is_16_bit<format_t<T>>) {
    carver memory(executor.workspace.data);
    const conv_scratch<T> scratch(memory, args.layer, chosen);
    if (chosen.uses_halos()) {
      convolve_over_halos(launch, chosen, *args.layer.plan, scratch,
                          packed_weights(as_format(args.layer.weight), chosen.shape),
                          make_output(args.layer, nullptr, output_sums{args.sums, chosen.config.columns, 0, 0}));
    } else {
      const plan_layout plan = given_plan(*args.layer.plan).tiles;
      launch_summing(launch, args.layer, chosen.config, prepare_problem(launch, chosen, plan, scratch), args.sums);
    }
  }
  if (launch.ok()) report_kernel(args.layer.launched, chosen.config);
  return launch.result(check.call());
}

}  // namespace kernels
