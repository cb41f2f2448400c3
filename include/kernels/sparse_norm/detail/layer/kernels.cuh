// LayerNorm and RMSNorm. The threads of a row hold it in registers, so each pass reads it once. A row that is wider
// than a block is measured first, by a kernel of its own.
#pragma once

#include <kernels/sparse_norm/detail/channel_totals.cuh>

namespace kernels::detail::sparse_norm {

/// Adds the value of the lane at `distance`, if that is in the same row. The float form has no branch.
KERNELS_DEVICE void add_lane(float& value, int distance, int across) {
  asm volatile(
      "{ .reg .pred p; .reg .f32 other; setp.lt.s32 p, %1, %2; shfl.sync.bfly.b32 other, %0, %1, 31, -1;"
      "  @p add.f32 %0, %0, other; }"
      : "+f"(value)
      : "r"(distance), "r"(across));
}

KERNELS_DEVICE void add_lane(double& value, int distance, int across) {
  if (distance < across) value += __shfl_xor_sync(all_lanes, value, distance);
}

/// Adds up values over the `across` threads of a row. All threads of the block must call it.
template <class Value, int N>
KERNELS_DEVICE void add_across(int across, Value (&values)[N]) {
#pragma unroll
  for (int distance = 1; distance < warp_size; distance *= 2) {
#pragma unroll
    for (Value& value : values) add_lane(value, distance, across);
  }
  if (across <= warp_size) return;
  __shared__ Value of_warps[N][norm_threads / warp_size];
  __syncthreads();
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (lane_index() == 0) of_warps[i][warp_index()] = values[i];
    values[i] = 0;
  }
  __syncthreads();
  const int warps = across / warp_size;
#pragma unroll 1
  for (int warp = 0; warp < warps; ++warp) {
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] += of_warps[i][(warp_index() & -warps) + warp];
  }
}

template <class Value>
struct row_facts {
  Value mean, inverse_deviation;
  Value through[2];  ///< in the backward pass: the means of the gradients, and of the gradients times the normalised
                     ///< input
};

template <class T>
struct layer_problem {
  using value = compute_t<T>;
  static constexpr int n = vector_elements<T>;

  norm_problem<T> norm;
  bool centres;
  value eps, per_channel;
  row_facts<value>* wide_rows;  ///< [rows], if a row has several tiles

  /// `for_each_run(use)` calls use(run, whether element i exists) for this thread's share of the row.
  template <class ForEachRun>
  KERNELS_DEVICE row_facts<value> measure(ForEachRun for_each_run) const {
    value mean[1] = {};
    if (centres) {
      for_each_run([&](const run_of<T>& run, auto) {
#pragma unroll
        for (int i = 0; i < n; ++i) mean[0] += to_compute(run.get(i));
      });
      add_across(norm.tiles.across, mean);
      mean[0] *= per_channel;
    }
    value squares[1] = {};
    for_each_run([&](const run_of<T>& run, auto exists) {
#pragma unroll
      for (int i = 0; i < n; ++i) {
        const value offset = to_compute(run.get(i)) - mean[0];
        if (exists(i)) squares[0] += offset * offset;
      }
    });
    add_across(norm.tiles.across, squares);
    return {mean[0], rsqrt(squares[0] * per_channel + eps), {}};
  }

  /// Wide rows never take the `Whole` kernels.
  template <bool Whole>
  KERNELS_DEVICE row_facts<value> facts_of(unsigned row, bool present, const run_of<T>& run, int count) const {
    if (!Whole && wide_rows != nullptr) return present ? wide_rows[row] : row_facts<value>{};
    return measure([&](auto use) { use(run, [&](int i) { return (Whole ? 0 : i) < count; }); });
  }

  KERNELS_DEVICE void finish_means(value (&through)[2]) const {
    add_across(norm.tiles.across, through);
    through[0] = centres ? through[0] * per_channel : 0;
    through[1] *= per_channel;
  }
};

/// A run of channels' parameters.
template <class T>
struct affine_run {
  using value = compute_t<T>;
  static constexpr int n = vector_elements<T>;
  value gamma[n], beta[n];

  KERNELS_DEVICE affine_run(const norm_problem<T>& norm, const place<T>& own) {
    load_together<T>(own, {{norm.gamma, gamma, 1}, {norm.beta, beta}});
  }

  KERNELS_DEVICE void apply(const row_facts<value>& facts, const run_of<T>& input, run_values<T>& normalised,
                            run_values<T>& values) const {
#pragma unroll
    for (int i = 0; i < n; ++i) {
      normalised[0][i] = rounded::multiply(to_compute(input.get(i)) - facts.mean, facts.inverse_deviation);
      values[0][i] = rounded::multiply_add(normalised[0][i], gamma[i], beta[i]);
    }
  }

  /// Takes d_output back through the activation, and adds this run's terms to `through`.
  KERNELS_DEVICE void find_grads(const norm_problem<T>& norm, const row_facts<value>& facts, const run_of<T>& input,
                                 const run_of<T>& d_output, run_values<T>& normalised, run_values<T>& grads,
                                 value (&through)[2]) const {
    run_values<T> activated;
    apply(facts, input, normalised, activated);
    unpack(d_output, grads);
    pass_back<is_16_bit<T>>(norm.kind, norm.leaky_slope, activated, grads);
#pragma unroll
    for (int i = 0; i < n; ++i) {
      through[0] += grads[0][i] * gamma[i];
      through[1] += grads[0][i] * gamma[i] * normalised[0][i];
    }
  }
};

/// A block takes a row at a time. Without d_output, it leaves `through` out.
template <class T>
static __global__ void __launch_bounds__(norm_threads)
    measure_wide_rows(layer_problem<T> problem, run_matrix<const T> input, run_matrix<const T> d_output) {
  constexpr int n = vector_elements<T>;
  place<T> own(problem.norm.tiles);
  const auto for_each_place = [&](auto use) {
    for (own.channel = thread_index() * n; own.channel < input.channels; own.channel += norm_threads * n) {
      own.count = input.channels - own.channel;
      use();
    }
  };
  await_previous_kernel();
  for (std::int64_t row = block_index(); row < problem.norm.rows.used(); row += block_count()) {
    auto facts = problem.measure([&](auto use) {
      for_each_place([&] { use(input.load(row, own.channel), [&](int i) { return i < own.count; }); });
    });
    if (d_output.data != nullptr) {
      for_each_place([&] {
        run_values<T> normalised;
        run_values<T> grads = {};
        affine_run<T>(problem.norm, own)
            .find_grads(problem.norm, facts, input.load(row, own.channel), d_output.load(row, own.channel), normalised,
                        grads, facts.through);
      });
      problem.finish_means(facts.through);
    }
    if (thread_index() == 0) problem.wide_rows[row] = facts;
  }
}

template <class T, bool Whole>
static __global__ void __launch_bounds__(norm_threads, layer_resident)
    apply_layer_norm(layer_problem<T> problem, run_matrix<const T> input, run_matrix<T> output) {
  __shared__ ring_memory ring;
  const norm_problem<T>& norm = problem.norm;
  const place<T> own(norm.tiles);
  const run_matrix<const T> sources[] = {input};
  await_previous_kernel();

  const row_walk<T, 1, Whole> walk(norm.tiles, own, norm.rows, sources, direction::up, ring);
  const affine_run<T> affine(norm, own);
  walk.for_each([&](unsigned row, bool present, const run_of<T>(&runs)[1]) {
    run_values<T> normalised;
    run_values<T> values;
    affine.apply(problem.template facts_of<Whole>(row, present, runs[0], own.count), runs[0], normalised, values);
    activate<is_16_bit<T>>(norm.kind, norm.leaky_slope, values);
    if (present) output.template store<Whole>(row, own.channel, round_pack<T>(values[0]));
  });
}

/// d_input and `parts` are optional.
template <class T, bool Whole>
static __global__ void __launch_bounds__(norm_threads, layer_resident)
    find_layer_gradients(layer_problem<T> problem, run_matrix<const T> input, run_matrix<const T> d_output,
                         run_matrix<T> d_input, part_list<double> parts) {
  constexpr int n = vector_elements<T>;
  __shared__ ring_memory ring;
  const norm_problem<T>& norm = problem.norm;
  const place<T> own(norm.tiles);
  const run_matrix<const T> sources[] = {input, d_output};
  await_previous_kernel();

  const row_walk<T, 2, Whole> walk(norm.tiles, own, norm.rows, sources, direction::up, ring);
  const affine_run<T> affine(norm, own);
  compute_t<T> sums[2][n] = {};
  const int block_rows = walk.for_each([&](unsigned row, bool present, const run_of<T>(&runs)[2]) {
    const auto facts = problem.template facts_of<Whole>(row, present, runs[0], own.count);
    run_values<T> normalised;
    run_values<T> grads = {};
    compute_t<T> through[2] = {};
    affine.find_grads(norm, facts, runs[0], runs[1], normalised, grads, through);
    if (Whole || problem.wide_rows == nullptr) {
      problem.finish_means(through);
    } else {
      through[0] = facts.through[0];
      through[1] = facts.through[1];
    }
    if (!present) return;
    update_each(grads, [&](compute_t<T> grad, int, int i) {
      sums[0][i] += grad;
      sums[1][i] += grad * normalised[0][i];
      return (grad * affine.gamma[i] - through[0] - normalised[0][i] * through[1]) * facts.inverse_deviation;
    });
    if (d_input.data != nullptr) d_input.template store<Whole>(row, own.channel, round_pack<T>(grads[0]));
  });
  if (parts.values != nullptr) write_part(norm.tiles, own, block_rows, sums, ring, parts, [](int, double*) {});
}

}  // namespace kernels::detail::sparse_norm
