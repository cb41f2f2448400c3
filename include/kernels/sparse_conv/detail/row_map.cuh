// A neighbour map, for the kernels that read it with no plan.
#pragma once

#include <cstdint>

#include <kernels/detail/counted_rows.hpp>

namespace kernels::detail::sparse_conv {

/// A map from each of `rows` to some of `sources`.
struct row_map {
  counted_rows rows, sources;
  int taps;
  const std::int32_t* entries;

  /// Calls use(tap, source, load(source)) in order of tap, with several loads in flight.
  template <class Load, class Use>
  KERNELS_DEVICE void gather(std::int64_t row, Load load, Use use) const {
    constexpr int batch = 4;
    const auto limit = static_cast<std::uint32_t>(sources.used());
    for (int first = 0; first < taps; first += batch) {
      std::uint32_t found[batch];
      decltype(load(0U)) values[batch] = {};
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        found[i] = first + i < taps ? static_cast<std::uint32_t>(entries[row * taps + first + i]) : limit;
      }
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        if (found[i] < limit) values[i] = load(found[i]);
      }
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        if (found[i] < limit) use(first + i, found[i], values[i]);
      }
    }
  }
};

template <class Args>
row_map forward_map(const Args& args) {
  return {{args.out_rows, args.out_count}, {args.in_rows, args.in_count}, static_cast<int>(args.taps), args.neighbors};
}

}  // namespace kernels::detail::sparse_conv
