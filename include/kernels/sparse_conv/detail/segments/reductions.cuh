// The sum and the maximum of a segment, as neighbor_map/detail/segments/slices.cuh takes them.
#pragma once

#include <cstdint>

#include <kernels/neighbor_map/detail/segments/slices.cuh>

namespace kernels::detail::sparse_conv {

template <class T>
struct run_sums {
  static constexpr int channels = vector_elements<T>;
  compute_t<T> values[channels];

  KERNELS_DEVICE void add(const run_of<T>& run, compute_t<T> weight) {
#pragma unroll
    for (int i = 0; i < channels; ++i) values[i] += weight * to_compute(run.get(i));
  }
};

/// A member is an entry of a map with `taps` columns. It stands for its row of `input`, times its weight.
template <class T>
struct segment_sum {
  using tally = run_sums<T>;
  struct loaded {
    run_of<T> run;
    compute_t<T> weight;
  };

  run_matrix<const T> input;
  run_matrix<T> output;
  const std::int32_t* starts = nullptr;  ///< for an average
  const compute_t<T>* weights = nullptr;
  unsigned taps = 1;

  KERNELS_DEVICE static tally start(std::int64_t /*segment*/, int /*channel*/) { return {}; }
  KERNELS_DEVICE loaded load(std::int32_t member, int channel) const {
    return {input.load(taps == 1 ? member : member / taps, channel), weights != nullptr ? weights[member] : 1};
  }
  KERNELS_DEVICE static void add(tally& sums, const loaded& next, std::int32_t /*member*/) {
    sums.add(next.run, next.weight);
  }
  KERNELS_DEVICE static void join(tally& sums, const tally& other) {
#pragma unroll
    for (int i = 0; i < tally::channels; ++i) sums.values[i] += other.values[i];
  }
  KERNELS_DEVICE void finish(std::int64_t segment, int channel, tally sums) const {
    if (starts != nullptr) {
      const auto count = static_cast<compute_t<T>>(max(starts[segment + 1] - starts[segment], 1));
#pragma unroll
      for (compute_t<T>& value : sums.values) value /= count;
    }
    output.store(segment, channel, round_pack<T>(sums.values));
  }
};

template <class T>
struct segment_max {
  struct tally {
    static constexpr int channels = vector_elements<T>;
    compute_t<T> values[channels];
    std::int32_t rows[channels];

    KERNELS_DEVICE void offer(int i, compute_t<T> value, std::int32_t row) {
      const bool ties = value == values[i] || (isnan(value) && isnan(values[i]));
      const bool wins = ties ? row < rows[i] : value > values[i] || isnan(value);
      if (row == no_neighbor || (rows[i] != no_neighbor && !wins)) return;
      values[i] = value;
      rows[i] = row;
    }
  };
  using loaded = run_of<T>;

  run_matrix<const T> input;
  run_matrix<T> output;
  std::int32_t* chosen_rows;

  KERNELS_DEVICE static tally start(std::int64_t /*segment*/, int /*channel*/) {
    tally none = {};
#pragma unroll
    for (std::int32_t& row : none.rows) row = no_neighbor;
    return none;
  }
  KERNELS_DEVICE loaded load(std::int32_t member, int channel) const { return input.load(member, channel); }
  KERNELS_DEVICE static void add(tally& best, const loaded& next, std::int32_t member) {
#pragma unroll
    for (int i = 0; i < tally::channels; ++i) best.offer(i, to_compute(next.get(i)), member);
  }
  KERNELS_DEVICE static void join(tally& best, const tally& other) {
#pragma unroll
    for (int i = 0; i < tally::channels; ++i) best.offer(i, other.values[i], other.rows[i]);
  }
  KERNELS_DEVICE void finish(std::int64_t segment, int channel, const tally& best) const {
    output.store(segment, channel, round_pack<T>(best.values));
#pragma unroll
    for (int i = 0; i < tally::channels; ++i) {
      if (chosen_rows != nullptr && channel + i < output.channels)
        chosen_rows[segment * output.channels + channel + i] = best.rows[i];
    }
  }
};

}  // namespace kernels::detail::sparse_conv
