// The kernels for a call of the convolution, and what they take of its workspace.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include <kernels/detail/host/carver.hpp>
#include <kernels/sparse_conv/detail/forward/dispatch.cuh>
#include <kernels/sparse_conv/detail/padded_rows.cuh>
#include <kernels/sparse_conv/detail/plan/launch.cuh>

namespace kernels::detail::sparse_conv {

/// A call's shape, and the kernel for it.
struct conv_choice {
  conv_shape shape;
  conv_config config;
  std::int64_t partial_sums;

  template <class T>
  conv_choice(const sparse_conv_forward_args<T>& args, const device_traits& device, premises given,
              sized_for rows = sized_for::these_rows)
      : shape(sizes_of(args, given)) {
    shape.expected_rows = args.expected_rows;
    shape.alignment = std::min(row_alignment(args.input, args.in_channels, args.input_stride, given),
                               row_alignment(args.weight, args.in_channels, 0, given));
    config = choose_config(shape, device, args.force);
    partial_sums = most_partial_sums(config, shape, device, args.force, rows);
  }

  [[nodiscard]] bool can_run() const { return config.path != sparse_conv_path::automatic; }
  [[nodiscard]] bool uses_halos() const { return is_halo_path(config.path); }

  void check(checker& check) const {
    check.require(can_run(), "force", cannot_run, errc::unsupported);
    if (check.ok()) {
      check.require(work_item_count(config, shape) <= INT32_MAX / 2, "output", "has too many tiles", errc::unsupported);
    }
  }
};

/// What a kernel over tiles stands by for, after one over halos.
enum class standby { none, sparse_halos, repeats };

/// A layer's kernel. After one over halos, another over tiles may stand by, and the device then leaves one of them
/// idle.
struct layer_choice {
  conv_choice best, over_tiles;
  standby tiles_await = standby::none;

  /// Halos do not serve an input gradient whose map turns out to have repeats. With `may_repeat`, tiles stand by for
  /// those, and then for nothing else.
  template <class T>
  layer_choice(sparse_conv_forward_args<T> args, const device_traits& device, premises given,
               sized_for rows = sized_for::these_rows, bool may_repeat = false)
      : best(args, device, {given.may_copy, given.misaligned, given.halos, !may_repeat}, rows), over_tiles(best) {
    if (!best.uses_halos() || !(may_repeat || best.config.needs_standby)) return;
    tiles_await = may_repeat ? standby::repeats : standby::sparse_halos;
    args.force = sparse_conv_kernel{};
    given.halos = false;
    over_tiles = conv_choice(args, device, given, rows);
    if (may_repeat) over_tiles.config.input_pitch = 0;  // they read copies anyway
  }

  [[nodiscard]] bool can_run() const { return best.can_run(); }
  [[nodiscard]] bool needs_tiles() const { return !best.uses_halos() || tiles_await != standby::none; }
};

/// What a convolution takes of the workspace, beside a plan.
template <class T>
struct conv_scratch {
  compute_t<T>* partial_sums;
  padded_rows<format_t<T>> input, weight;
  float* split_weights;
  format_t<T>* halo_weights;

  conv_scratch(carver& memory, const sparse_conv_forward_args<T>& args, const conv_choice& chosen,
               bool weights_are_padded = false)
      : partial_sums(memory.take<compute_t<T>>(chosen.partial_sums)),
        input(memory, as_format(args.input), args.input_stride, {args.in_rows}, args.in_channels,
              chosen.config.input_pitch),
        weight(memory, as_format(args.weight), 0, {args.out_channels * args.taps}, args.in_channels,
               weights_are_padded ? 0 : chosen.config.padded_weight_pitch()),
        split_weights(memory.take<float>(
            chosen.config.split_weights ? 2 * weight.rows.capacity * chosen.config.weight_pitch : 0)),
        halo_weights(memory.take<format_t<T>>(chosen.uses_halos() ? halo_weight_count(chosen.shape) : 0)) {}
};

template <class T>
struct conv_workspace {
  plan_source plan;
  std::optional<conv_scratch<T>> halos, tiles;

  conv_workspace(carver& memory, const sparse_conv_forward_args<T>& args, const layer_choice& chosen)
      : plan(memory, args.plan, args.out_rows, args.taps) {
    if (chosen.best.uses_halos()) halos.emplace(memory, args, chosen.best);
    if (chosen.needs_tiles()) tiles.emplace(memory, args, chosen.over_tiles);
  }
};

}  // namespace kernels::detail::sparse_conv
