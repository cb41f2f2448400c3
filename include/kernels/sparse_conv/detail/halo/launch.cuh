// The launches of a convolution over halos.
#pragma once

#include <cstdint>

#include <kernels/detail/host/launcher.cuh>
#include <kernels/detail/host/with_constant.hpp>
#include <kernels/sparse_conv/detail/forward/choice.cuh>
#include <kernels/sparse_conv/detail/halo/forward.cuh>

namespace kernels::detail::sparse_conv {

/// `problem` lacks its memory. The kernel before must be arrange_halo_weights.
template <class T, class Functor>
static void launch_halo_conv(launcher& launch, const conv_config& config, const conv_shape& shape, halo_problem problem,
                             conv_output<T, Functor> output) {
  const auto of_tiling = [&]<class Tiling>(Tiling) {
    if constexpr (takes_sums<Functor>) output.functor.warps = Tiling::consumer_warps;
    const int epilogue_bytes = epilogue_shared_bytes(output.functor);
    problem.memory = halo_memory_for(shape, halo_shared_bytes(shape, launch.device()) - epilogue_bytes);
    if constexpr (takes_sums<Functor>) output.functor.shared_offset = problem.memory.bytes();
    launch(conv_halo<Tiling, T, Functor>,
           {halo_blocks(shape.rows, launch.device()), Tiling::threads, problem.memory.bytes() + epilogue_bytes},
           problem, output);
  };
  if (config.path == sparse_conv_path::halo_mma) return of_tiling(halo_tiling<halo_widths.front(), false>{});
  with_constant<halo_widths>(config.columns,
                             [&](auto width) { of_tiling(halo_tiling<decltype(width)::value, true>{}); });
}

/// The whole convolution over a plan's halos. It does nothing if `*veto` is not 0, or where it needs a standby, if
/// the halos are sparse.
template <class T, class Functor>
static void convolve_over_halos(launcher& launch, const conv_choice& chosen, const sparse_conv_plan& plan,
                                const conv_scratch<T>& scratch, strided_weights<format_t<T>> weights,
                                const conv_output<format_t<T>, Functor>& output,
                                [[maybe_unused]] const std::int32_t* veto = nullptr) {
  if constexpr (fills_slots(format_of<T>)) {
    const conv_shape& shape = chosen.shape;
    const halo_layout halos = given_plan(plan).halos;
    launch_padding(launch, scratch.input, scratch.weight);
    launch(arrange_halo_weights<format_t<T>>, thread_per_item(halo_weight_count(shape) / 2), weights,
           shape.out_channels, shape.taps, shape.in_channels, chosen.config.columns, scratch.halo_weights);
    launch_halo_conv(launch, chosen.config, shape,
                     {halos,
                      source_for_halos(scratch.input),
                      scratch.halo_weights,
                      {},
                      chosen.config.needs_standby ? halos.are_sparse : veto},
                     output);
  }
}

/// The tiles of a kernel that stands by for sparse halos.
inline plan_layout standby_tiles(const sparse_conv_plan& plan) {
  plan_storage whole = given_plan(plan);
  whole.tiles.tile_order = whole.halos.standby_order;
  return whole.tiles;
}

template <class T>
strided_weights<T> packed_weights(const T* data, const conv_shape& shape) {
  return {data, std::int64_t{shape.taps} * shape.in_channels, shape.in_channels, 1};
}

}  // namespace kernels::detail::sparse_conv
