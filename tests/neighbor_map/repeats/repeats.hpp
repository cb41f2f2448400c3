// Maps under repeat_rule::shared, with the list of their repeats.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <neighbor_map/maps.hpp>

namespace kernels::support {

struct shared_map {
  std::vector<std::int32_t> neighbors, first_rows;

  bool operator==(const shared_map&) const = default;
};

/// `args` gives the window, and may name a part.
template <class Executor>
shared_map shared_map_of(const coordinates& coords, neighbor_map_args args = {}) {
  harness<Executor> on;
  args.rows = row_count(coords);
  const std::int64_t rows = args.part_rows < 0 ? args.rows - args.part_start : std::int64_t{args.part_rows};
  const auto neighbors = on.template output<std::int32_t>(rows * taps_of({.kernel = args.kernel}));
  const auto firsts = on.template output<std::int32_t>(rows);
  args.coords = on.input(coords);
  args.neighbors = neighbors;
  args.on_repeat = repeat_rule::shared;
  args.first_rows = firsts;
  on.run(args);
  return {neighbors.read(), firsts.read()};
}

template <class Executor>
shared_map shared_map_onto(const coordinates& in, const coordinates& out, const conv_window& window) {
  harness<Executor> on;
  const auto neighbors = on.template output<std::int32_t>(row_count(out) * taps_of(window));
  const auto firsts = on.template output<std::int32_t>(row_count(out));
  on.run(map_onto_args{.in_rows = row_count(in),
                       .out_rows = row_count(out),
                       .in_coords = on.input(in),
                       .out_coords = on.input(out),
                       .window = window,
                       .neighbors = neighbors,
                       .on_repeat = repeat_rule::shared,
                       .first_rows = firsts});
  return {neighbors.read(), firsts.read()};
}

template <class Executor>
std::vector<std::int32_t> repeats_of(const std::vector<std::int32_t>& firsts, std::optional<int> rows = {}) {
  harness<Executor> on;
  const auto repeats = on.template output<std::int32_t>(std::ssize(firsts));
  const auto count = on.template output<std::int32_t>(1);
  on.run(list_repeats_args{.rows = std::ssize(firsts),
                           .first_rows = on.input(firsts),
                           .repeats = repeats,
                           .repeat_count = count,
                           .row_count = on.count(rows)});
  return written_part(repeats.read(), count.read()[0]);
}

}  // namespace kernels::support
