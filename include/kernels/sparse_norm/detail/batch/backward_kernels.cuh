// BatchNorm's backward pass, with the forward pass's division of work.
//   1. Each block takes d_output back through the activation, and sums it, and its product with the centred input.
//   2. channel_totals.cuh adds up the blocks' sums, which gives d_beta and d_gamma.
//   3. A second pass over the rows writes d_input, which needs both.
#pragma once

#include <kernels/sparse_norm/detail/batch/forward_kernels.cuh>

namespace kernels::detail::sparse_norm {

template <class T>
struct backward_problem {
  norm_problem<T> norm;
  channel_values<T> mean, inverse_deviation;
  run_matrix<const T> sources[3];  ///< input, d_output and residual
  run_matrix<T> d_residual;

  KERNELS_DEVICE void load(const place<T>& own, channel_map<T>& map,
                           compute_t<T> (&inverse)[vector_elements<T>]) const {
    load_together<T>(
        own, {{norm.gamma, map.scale, 1}, {norm.beta, map.shift}, {mean, map.mean}, {inverse_deviation, inverse}});
    map.rescale(inverse);
  }

  /// Takes d_output back through the activation, which gives d_residual.
  template <bool Whole, int Sources>
  KERNELS_DEVICE void find_grads(const channel_map<T>& map, const run_of<T> (&runs)[Sources], unsigned row, int channel,
                                 run_values<T>& grads) const {
    unpack(runs[1], grads);
    if (norm.kind != activation::none) {
      run_values<T> activated = {};
      map.apply(runs[0], optional_run<2>(runs), activated);
      pass_back<is_16_bit<T>>(norm.kind, norm.leaky_slope, activated, grads);
    }
    if (d_residual.data != nullptr) d_residual.template store<Whole>(row, channel, round_pack<T>(grads[0]));
  }
};

template <class T, bool Whole, int Sources>
static __global__ void __launch_bounds__(norm_threads, batch_resident(Whole))
    take_gradient_sums(backward_problem<T> problem, part_list<double> parts, bool keeps_input_only) {
  constexpr int n = vector_elements<T>;
  __shared__ ring_memory ring;
  const place<T> own(problem.norm.tiles);
  await_previous_kernel();

  const row_walk<T, Sources, Whole, Sources == 3> walk(problem.norm.tiles, own, problem.norm.rows, problem.sources,
                                                       direction::down, ring, keeps_input_only);
  channel_map<T> map;
  compute_t<T> inverse_deviation[n];
  problem.load(own, map, inverse_deviation);
  compute_t<T> sums[2][n] = {};
  const int block_rows = walk.for_each([&](unsigned row, bool present, const run_of<T>(&runs)[Sources]) {
    if (!present) return;
    run_values<T> grads = {};
    problem.template find_grads<Whole>(map, runs, row, own.channel, grads);
#pragma unroll
    for (int i = 0; i < n; ++i) {
      sums[0][i] += grads[0][i];
      sums[1][i] += grads[0][i] * map.centred(runs[0], i);
    }
  });
  write_part(problem.norm.tiles, own, block_rows, sums, ring, parts, [&](int channel, double (&pair)[2]) {
    if (block_rows > 0) pair[1] *= problem.inverse_deviation.get(own.tile_channel + channel);
  });
}

/// Where the last kernel gets the means of d_beta and d_gamma. Without them, the statistics are constants.
template <class T>
struct gradient_means {
  gradient_targets<T> targets;
  bool follows_finish;            ///< finish_gradients runs just before
  part_list<const double> parts;  ///< of small tiles: each block then finds its own means
};

template <class T, bool Whole, int Sources>
static __global__ void __launch_bounds__(norm_threads, batch_resident(Whole))
    find_input_gradient(backward_problem<T> problem, gradient_means<T> means, run_matrix<T> d_input) {
  constexpr int n = vector_elements<T>;
  __shared__ ring_memory ring;
  const place<T> own(problem.norm.tiles);
  // finish_gradients has waited for the work before it, and writes only what is read after the second wait.
  if (!means.follows_finish) await_previous_kernel();
  const row_walk<T, Sources, Whole> walk(problem.norm.tiles, own, problem.norm.rows, problem.sources, direction::up,
                                         ring);
  channel_map<T> map;
  compute_t<T> inverse_deviation[n];
  problem.load(own, map, inverse_deviation);
  await_previous_kernel();

  compute_t<T> through_mean[n];
  compute_t<T> through_variance[n];
  if (Whole && means.parts.values != nullptr) {
    finish_own_tile(problem.norm.tiles, own, through_mean, through_variance, [&](const finished_range& range) {
      return add_up_gradients<tile_batch>(means.parts, range, means.targets);
    });
  } else {
    load_together<T>(own, {{channel_values<T>(means.targets.mean_d_beta), through_mean},
                           {channel_values<T>(means.targets.mean_d_gamma), through_variance}});
  }
#pragma unroll
  for (int i = 0; i < n; ++i) through_variance[i] *= inverse_deviation[i];
  walk.for_each([&](unsigned row, bool present, const run_of<T>(&runs)[Sources]) {
    if (!present) return;
    run_values<T> grads = {};
    problem.template find_grads<Whole>(map, runs, row, own.channel, grads);
    if (means.targets.mean_d_beta != nullptr) {
      update_each(grads, [&](compute_t<T> grad, int, int i) {
        return grad - through_mean[i] - map.centred(runs[0], i) * through_variance[i];
      });
    }
    update_each(grads, [&](compute_t<T> grad, int, int i) { return grad * map.scale[i]; });
    if (d_input.data != nullptr) d_input.template store<Whole>(row, own.channel, round_pack<T>(grads[0]));
  });
}

}  // namespace kernels::detail::sparse_norm
