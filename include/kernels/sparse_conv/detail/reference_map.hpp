// A map's pairs of rows, for the CPU references of gradients and pooling.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include <kernels/detail/counted_rows.hpp>
#include <kernels/detail/host/checker.hpp>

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

  /// What the GPU relies on, and cannot check without reading back.
  void check_transposable(checker& check, bool symmetric) const {
    std::vector<bool> seen(static_cast<std::size_t>(in_rows * taps));
    for_each_pair([&](std::int64_t i, std::int64_t t, std::int64_t j) {
      check.require(!seen[j * taps + t], "neighbors", "names an input twice under one tap, so it has no transpose");
      seen[j * taps + t] = true;
      if (symmetric) check.require(neighbors[j * taps + taps - 1 - t] == i, "symmetric", "is not true of this map");
    });
    const auto past_the_count = [&](std::int32_t row) { return row >= in_rows && row < in_capacity; };
    check.require(!symmetric || std::none_of(neighbors, neighbors + out_rows * taps, past_the_count), "symmetric",
                  "is not true of a map that names rows past the count");
  }
};

}  // namespace kernels::detail::sparse_conv
