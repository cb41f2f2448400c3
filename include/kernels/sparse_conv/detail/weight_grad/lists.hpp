// What a weight gradient's schedule holds, in the workspace or in a caller's weight_grad_schedule. Plain host code.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include <kernels/sparse_conv/backward_args.hpp>
#include <kernels/sparse_conv/detail/plan/access.hpp>
#include <kernels/sparse_conv/detail/validate.hpp>
#include <kernels/sparse_conv/detail/weight_grad/tuning.hpp>

namespace kernels {
namespace detail::sparse_conv {

struct alignas(16) grad_piece {
  int begin, end;   ///< of the strip's list
  int turn, turns;  ///< this is piece `turn` of the strip's `turns`, which is 0 if the piece is not used
  int strip;
};

struct alignas(8) strip_share {
  int first_piece, pieces;
};

struct grad_lists {
  weight_grad_config config;
  int tiles;
  std::int32_t* places;  ///< [band, tile], from place_of_tap
  std::int32_t* groups;  ///< the lists, end to end
  int* list_starts;      ///< [strips + 1]
  strip_share* shares;
  grad_piece* pieces;

  grad_lists(carver& memory, const weight_grad_config& chosen, std::int64_t rows)
      : config(chosen),
        tiles(chosen.has_schedule() ? static_cast<int>(ceil_div(rows, tile_rows)) : 0),
        places(memory.take<std::int32_t>(std::int64_t{tiles} * config.columns.taps)),
        groups(memory.take<std::int32_t>(most_groups())),
        list_starts(memory.take<int>(tiles == 0 ? 0 : config.strips + 1)),
        shares(memory.take<strip_share>(tiles == 0 ? 0 : config.strips)),
        pieces(memory.take<grad_piece>(tiles == 0 ? 0 : config.pieces)) {}

  [[nodiscard]] std::int64_t most_groups() const { return std::int64_t{tiles} * tile_groups * config.strips; }
  [[nodiscard]] KERNELS_HOST_DEVICE std::int32_t* places_of(int band) const {
    return places + std::int64_t{band} * tiles;
  }

  /// Where no lists are made, every strip gets the same number of pieces.
  [[nodiscard]] KERNELS_HOST_DEVICE strip_share share_of(int strip) const {
    const int each = config.pieces / config.strips;
    return tiles == 0 ? strip_share{strip * each, each} : shares[strip];
  }
};

struct schedule_access {
  static buffer storage(const weight_grad_schedule& schedule) { return schedule.storage_; }

  /// Whether the storage holds the lists of this plan and configuration. Either way, it is then taken to.
  static bool renew(weight_grad_schedule& schedule, const sparse_conv_plan& plan, const weight_grad_config& config) {
    const weight_grad_schedule::contents wanted = {plan_access::storage(plan).memory.data,
                                                   plan_access::serial(plan),
                                                   plan.rows(),
                                                   plan.taps(),
                                                   config.columns.pitch,
                                                   config.width,
                                                   config.pieces,
                                                   config.sort_groups};
    return std::exchange(schedule.contents_, wanted) == wanted;
  }
};

}  // namespace detail::sparse_conv

inline std::size_t weight_grad_schedule::bytes(std::int64_t rows, std::int64_t taps, std::int64_t in_channels) {
  using namespace detail;
  using namespace detail::sparse_conv;
  if (rows <= 0 || rows > max_sparse_rows || taps <= 0 || in_channels <= 0 ||
      in_channels > std::min(neighbor_map::max_channels, max_products / taps))
    return 0;
  const int pitch = band_pitch({.in_channels = static_cast<int>(in_channels), .format = element_format::f32});
  const std::int64_t strips = ceil_div(taps * round_up(pitch, column_run), simt_grad_columns);
  const std::int64_t pieces = strips * ceil_div(rows, group_rows * least_groups_per_block);
  return carved_bytes<grad_lists>(
      weight_grad_config{.path = sparse_conv_path::simt,
                         .columns = {static_cast<int>(taps)},
                         .strips = static_cast<int>(strips),
                         .pieces = static_cast<int>(std::min<std::int64_t>(pieces, INT32_MAX))},
      rows);
}

}  // namespace kernels
