// A map's pairs of rows, for the CPU references of gradients and pooling.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include <kernels/detail/counted_rows.hpp>
#include <kernels/detail/host/checker.hpp>
#include <kernels/neighbor_map/detail/repeats/reference.hpp>

namespace kernels::detail::sparse_conv {

/// A map's rows in use.
struct reference_map {
  std::int64_t in_capacity, in_rows, out_rows, taps;
  const std::int32_t* neighbors;

  template <class Args>
  explicit reference_map(const Args& args)
      : in_capacity(args.in_rows),
        in_rows(counted_rows{args.in_rows, args.in_count}.used()),
        out_rows(counted_rows{args.out_rows, args.out_count}.used()),
        taps(args.taps),
        neighbors(args.neighbors) {}

  /// Calls use(output row, tap, input row).
  template <class Use>
  void for_each_pair(Use use) const {
    for (std::int64_t entry = 0; entry < out_rows * taps; ++entry) {
      if (neighbors[entry] >= 0 && neighbors[entry] < in_rows) use(entry / taps, entry % taps, neighbors[entry]);
    }
  }

  // These two check what the GPU relies on, and cannot check without reading back.

  void check_transposable(checker& check, bool symmetric, const std::int32_t* first_rows = nullptr) const {
    std::vector<bool> seen(static_cast<std::size_t>(in_rows * taps));
    for_each_pair([&](std::int64_t i, std::int64_t t, std::int64_t j) {
      if (first_rows != nullptr && neighbor_map::is_repeat(first_rows, i)) return;
      check.require(!seen[j * taps + t], "neighbors", "names an input twice under one tap, so it has no transpose");
      seen[j * taps + t] = true;
      if (symmetric) check.require(neighbors[j * taps + taps - 1 - t] == i, "symmetric", "is not true of this map");
    });
    const auto past_the_count = [&](std::int32_t row) { return row >= in_rows && row < in_capacity; };
    check.require(!symmetric || std::none_of(neighbors, neighbors + out_rows * taps, past_the_count), "symmetric",
                  "is not true of a map that names rows past the count");
  }

  template <class Args>
  void check_repeats(checker& check, const Args& args) const {
    std::vector<std::int32_t> listed(static_cast<std::size_t>(out_rows));
    std::int32_t count = 0;
    const list_repeats_args list = {
        .rows = out_rows, .first_rows = args.first_rows, .repeats = listed.data(), .repeat_count = &count};
    const bool same = list_repeats(cpu_reference{}, list).ok() && count == *args.repeat_count &&
                      std::equal(listed.begin(), listed.begin() + count, args.repeats);
    check.require(same, "repeats", "is not what list_repeats makes of first_rows");
    for (const std::int32_t row : std::span(listed).first(static_cast<std::size_t>(count))) {
      const std::int32_t first = args.first_rows[row];
      for (std::int64_t t = 0; t < taps; ++t) {
        const std::int32_t expected = args.symmetric && t == taps / 2 ? row : neighbors[first * taps + t];
        check.require(neighbors[row * taps + t] == expected && !neighbor_map::is_repeat(args.first_rows, first),
                      "first_rows", "is not true of this map under repeat_rule::shared");
      }
    }
  }
};

}  // namespace kernels::detail::sparse_conv
