// The sample norm's kernels. Each pass has three steps:
//   1. Two sums for each sample and channel, by neighbor_map/detail/segments/slices.cuh.
//   2. A thread for each sample and group joins the sums of its channels.
//   3. A pass over the rows applies the result.
#pragma once

#include <cstdint>

#include <kernels/neighbor_map/detail/segments/slices.cuh>

namespace kernels::detail::sparse_norm {

/// [samples, 2, channels].
template <class Real>
struct sample_pairs {
  Real* data;
  int channels;

  KERNELS_DEVICE Real* row(std::int64_t sample, int which) const { return data + (2 * sample + which) * channels; }

  template <int N>
  KERNELS_DEVICE auto load(std::int64_t sample, int which, int channel) const {
    return load_channels<N>(static_cast<const Real*>(row(sample, which)), channel, channels);
  }

  template <int N>
  KERNELS_DEVICE void store(std::int64_t sample, int channel, const Real (&first)[N], const Real (&second)[N]) const {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (channel + i >= channels) break;
      row(sample, 0)[channel + i] = first[i];
      row(sample, 1)[channel + i] = second[i];
    }
  }
};

/// The mean, and the sum of the squared distances from it. Those do not cancel, as plain sums of squares would.
template <class T>
struct sample_moments {
  using real = compute_t<T>;
  struct tally {
    static constexpr int channels = vector_elements<T>;
    real count, means[channels], squares[channels];
  };
  using loaded = run_of<T>;

  run_matrix<const T> input;
  sample_pairs<real> moments;

  KERNELS_DEVICE static tally start(std::int64_t /*sample*/, int /*channel*/) { return {}; }
  KERNELS_DEVICE loaded load(std::int32_t row, int channel) const { return input.load(row, channel); }
  KERNELS_DEVICE static void add(tally& own, const loaded& next, std::int32_t /*row*/) {
    tally one = {1};
#pragma unroll
    for (int i = 0; i < tally::channels; ++i) one.means[i] = to_compute(next.get(i));
    join(own, one);
  }
  KERNELS_DEVICE static void join(tally& own, const tally& other) {
    const real share = other.count / max(own.count + other.count, real{1}), weight = own.count * share;
    own.count += other.count;
#pragma unroll
    for (int i = 0; i < tally::channels; ++i) {
      const real distance = other.means[i] - own.means[i];
      own.means[i] += distance * share;
      own.squares[i] += other.squares[i] + distance * (distance * weight);
    }
  }
  KERNELS_DEVICE void finish(std::int64_t sample, int channel, const tally& own) const {
    moments.store(sample, channel, own.means, own.squares);
  }
};

/// Calls use(sample, first channel, the elements of the group) for this thread's groups.
template <class Use>
KERNELS_DEVICE void for_each_group(const row_segments& samples, int channels, int group_channels, Use use) {
  const int groups = channels / group_channels;
  for (std::int64_t i = grid_thread_index(); i < neighbor_map::used_segments(samples) * groups;
       i += grid_thread_count()) {
    use(i / groups, static_cast<int>(i % groups) * group_channels,
        max(1.0 * neighbor_map::size_of_segment(samples, i / groups) * group_channels, 1.0));
  }
}

/// Turns each channel's moments into its group's mean and scale.
template <class Real>
static __global__ void join_moments(row_segments samples, sample_pairs<Real> saved, int group_channels, double eps) {
  await_previous_kernel();
  for_each_group(samples, saved.channels, group_channels, [&](std::int64_t sample, int first, double elements) {
    Real *means = saved.row(sample, 0) + first, *squares = saved.row(sample, 1) + first;
    double mean = 0, variance = 0;
    for (int c = 0; c < group_channels; ++c) mean += means[c];
    mean /= group_channels;
    for (int c = 0; c < group_channels; ++c)
      variance += squares[c] / elements + (means[c] - mean) * (means[c] - mean) / group_channels;
    const auto scale = static_cast<Real>(1 / sqrt(variance + eps));
    for (int c = 0; c < group_channels; ++c) {
      means[c] = static_cast<Real>(mean);
      squares[c] = scale;
    }
  });
}

template <class T, class Real = compute_t<T>>
static __global__ void normalise_samples(row_segments samples, sample_pairs<Real> saved, const Real* gamma,
                                         const Real* beta, run_matrix<const T> input, run_matrix<T> output) {
  constexpr int n = vector_elements<T>;
  await_previous_kernel();
  output.for_each_run(neighbor_map::used_rows(samples), [&](std::int64_t row, int channel) {
    const run_of<T> x = input.load(row, channel);
    const std::int64_t sample = neighbor_map::segment_with(samples, row);
    if (sample == no_neighbor) return output.store(row, channel, {});
    const auto means = saved.template load<n>(sample, 0, channel), scales = saved.template load<n>(sample, 1, channel);
    const auto gains = gamma != nullptr ? load_channels<n>(gamma, channel, saved.channels) : pack<Real, n>{};
    const auto offsets = beta != nullptr ? load_channels<n>(beta, channel, saved.channels) : pack<Real, n>{};
    Real y[n];
#pragma unroll
    for (int i = 0; i < n; ++i)
      y[i] = (to_compute(x.get(i)) - means.get(i)) * scales.get(i) * (gamma != nullptr ? gains.get(i) : 1) +
             offsets.get(i);
    output.store(row, channel, round_pack<T>(y));
  });
}

/// The sums of dy, and of dy times the normalised input.
template <class T>
struct sample_gradient_sums {
  using real = compute_t<T>;
  struct tally {
    static constexpr int channels = vector_elements<T>;
    real means[channels], plain[channels], along[channels];
  };
  struct loaded {
    run_of<T> x, dy;
  };

  run_matrix<const T> input, d_output;
  sample_pairs<const real> saved;
  sample_pairs<real> sums;

  KERNELS_DEVICE tally start(std::int64_t sample, int channel) const {
    tally none = {};
    const auto means = saved.template load<tally::channels>(sample, 0, channel);
#pragma unroll
    for (int i = 0; i < tally::channels; ++i) none.means[i] = means.get(i);
    return none;
  }
  KERNELS_DEVICE loaded load(std::int32_t row, int channel) const {
    return {input.load(row, channel), d_output.load(row, channel)};
  }
  KERNELS_DEVICE static void add(tally& own, const loaded& next, std::int32_t /*row*/) {
#pragma unroll
    for (int i = 0; i < tally::channels; ++i) {
      own.plain[i] += to_compute(next.dy.get(i));
      own.along[i] += to_compute(next.dy.get(i)) * (to_compute(next.x.get(i)) - own.means[i]);
    }
  }
  KERNELS_DEVICE static void join(tally& own, const tally& other) {
#pragma unroll
    for (int i = 0; i < tally::channels; ++i) {
      own.plain[i] += other.plain[i];
      own.along[i] += other.along[i];
    }
  }
  KERNELS_DEVICE void finish(std::int64_t sample, int channel, tally own) const {
    const auto scales = saved.template load<tally::channels>(sample, 1, channel);
#pragma unroll
    for (int i = 0; i < tally::channels; ++i)
      own.along[i] *= own.along[i] == 0 ? 0 : scales.get(i);  // even if infinite
    sums.store(sample, channel, own.plain, own.along);
  }
};

/// Writes the parameters' gradients, and each group's means of those two sums, weighed by gamma.
template <class Real>
static __global__ void join_gradient_sums(row_segments samples, sample_pairs<Real> sums, int group_channels,
                                          const Real* gamma, sample_pairs<Real> means, Real* d_gamma, Real* d_beta) {
  await_previous_kernel();
  for (std::int64_t i = grid_thread_index(); i < 2 * sums.channels; i += grid_thread_count()) {
    Real* target = i < sums.channels ? d_beta : d_gamma;
    if (target == nullptr) continue;
    double total = 0;
    for (std::int64_t sample = 0; sample < neighbor_map::used_segments(samples); ++sample)
      total += sums.row(sample, 0)[i];
    target[i % sums.channels] = static_cast<Real>(total);
  }
  for_each_group(samples, sums.channels, group_channels, [&](std::int64_t sample, int first, double elements) {
    for (int which = 0; which < 2; ++which) {
      double total = 0;
      for (int c = first; c < first + group_channels; ++c)
        total += sums.row(sample, which)[c] * (gamma != nullptr ? gamma[c] : 1);
      for (int c = first; c < first + group_channels; ++c)
        means.row(sample, which)[c] = static_cast<Real>(total / elements);
    }
  });
}

template <class T, class Real = compute_t<T>>
static __global__ void sample_input_gradient(row_segments samples, sample_gradient_sums<T> from, const Real* gamma,
                                             sample_pairs<Real> means, run_matrix<T> d_input) {
  constexpr int n = vector_elements<T>;
  await_previous_kernel();
  d_input.for_each_run(neighbor_map::used_rows(samples), [&](std::int64_t row, int channel) {
    const auto own = from.load(static_cast<std::int32_t>(row), channel);
    const std::int64_t sample = neighbor_map::segment_with(samples, row);
    if (sample == no_neighbor) return d_input.store(row, channel, {});
    const auto centres = from.saved.template load<n>(sample, 0, channel);
    const auto scales = from.saved.template load<n>(sample, 1, channel);
    const auto plain = means.template load<n>(sample, 0, channel), along = means.template load<n>(sample, 1, channel);
    const auto gains = gamma != nullptr ? load_channels<n>(gamma, channel, means.channels) : pack<Real, n>{};
    Real dx[n];
#pragma unroll
    for (int i = 0; i < n; ++i) {
      const Real normal = (to_compute(own.x.get(i)) - centres.get(i)) * scales.get(i);
      const Real d_normal = to_compute(own.dy.get(i)) * (gamma != nullptr ? gains.get(i) : 1);
      dx[i] = scales.get(i) * (d_normal - plain.get(i) - normal * along.get(i));
    }
    d_input.store(row, channel, round_pack<T>(dx));
  });
}

}  // namespace kernels::detail::sparse_norm
