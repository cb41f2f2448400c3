// gated_delta_step's kernel. A cluster takes one key head of one sequence, and goes through rounds of one value head
// and a few tokens. In a round, a block
//   1. starts to load its state, and meanwhile puts the tokens' convolved q, k and v and their gates in shared memory;
//   2. advances the state, a unit per warp, and sends the outputs to every block that has a part of this head;
//   3. normalises and writes its own outputs.
// The convolution's state is written after the cluster's last barrier, when no block reads it any more.
//
// The rule's state is stored as it is before the first draft, and each draft leaves a record. A round starts by
// applying those that the stored state lacks: the last call's accepted drafts, or this call's earlier ones.
#pragma once

#include <cstdint>
#include <type_traits>

#include <kernels/detail/ptx/async_copy.cuh>
#include <kernels/detail/ptx/cluster.cuh>
#include <kernels/detail/ptx/mbarrier.cuh>
#include <kernels/recurrent_state/detail/gated_delta/channels.cuh>
#include <kernels/recurrent_state/detail/gated_delta/state_unit.cuh>
#include <kernels/recurrent_state/detail/gated_delta/tuning.hpp>

namespace kernels::detail::recurrent_state {

/// The usual sizes are constants, which leaves out most branches. One token without drafts leaves out the rest.
enum class step_form { any, usual, usual_token };

template <class T, class State, class Unit, step_form Form>
struct delta_block {
  using compute = compute_t<T>;
  static constexpr bool usual = Form != step_form::any, one_token = Form == step_form::usual_token;
  static constexpr int keys = Unit::keys, per_lane = keys / warp_size;
  static_assert(keys % warp_size == 0, "each lane convolves as many of a head's keys");
  static constexpr int round_tokens = one_token ? 1 : 16 / sizeof(compute),
                       most_values = usual ? usual_head : largest_head;
  using inputs = token_inputs<compute, keys, most_values>;
  using channels = std::conditional_t<usual, usual_channels<delta_problem<T, State>, one_token>,
                                      any_channels<delta_problem<T, State>, per_lane>>;

  /// What a warp does for one token, before the rule. The first three are the parts of the convolution.
  enum task { of_q, of_k, of_v, of_decay, of_gate, of_beta, tasks };

  /// Rounds alternate between two sets of outputs: another block may be a round ahead.
  struct memory {
    inputs tokens[round_tokens];
    compute outputs[2][round_tokens][most_values];
    std::uint64_t arrivals[2];  ///< count the bytes of each set, where a head is split
  };

  const delta_problem<T, State>& problem;
  const delta_partition& partition;
  memory& shared;
  const delta_sequence& sequence;
  int key_head, rank, first_value, own_values;

  KERNELS_DEVICE static int warps() { return Unit::block_threads / warp_size; }
  KERNELS_DEVICE int key_size() const { return usual ? usual_head : problem.keys; }
  KERNELS_DEVICE int value_size() const { return usual ? usual_head : problem.values; }

  /// Calls use(first) for as much of `count` as a warp takes at a time.
  template <class Use>
  KERNELS_DEVICE static void in_portions(int count, Use use) {
#pragma unroll 1
    for (int first = 0; first < (usual ? 1 : count); first += keys) use(first);
  }

  KERNELS_DEVICE bool is_split() const { return KERNELS_ARCH >= 900 && partition.splits > 1; }
  KERNELS_DEVICE ptx::mbarrier arrivals(unsigned round) const {
    return {ptx::shared_address(&shared.arrivals[round % 2])};
  }

  /// All of q's or k's, or v's from the block's value `first` on.
  KERNELS_DEVICE channels channels_of(int part, int head, int first) const {
    return {problem, sequence, part, part == of_v ? head * value_size() + first_value + first : key_head * key_size(),
            part == of_v ? own_values - first : key_size()};
  }

  KERNELS_DEVICE void prepare_channels(int part, int head, int t, inputs& token) const {
    in_portions(part == of_v ? own_values : 1, [&](int first) {
      compute values[per_lane];
      channels_of(part, head, first).convolve(t, values);
      compute scale = 1;
      if (part != of_v)
        scale = rsqrt(sum_of_squares(values) + static_cast<compute>(key_eps)) * (part == of_q ? problem.q_scale : 1);
      const lane_share<per_lane> share = {part == of_v ? own_values - first : keys};
      compute* target = (part == of_q   ? token.q
                         : part == of_k ? token.k
                                        : token.v + first_value + first) +
                        share.first();
      share.each([&](int i) { target[i] = values[i] * scale; });
    });
  }

  KERNELS_DEVICE void prepare_decay(int head, std::int64_t row, inputs& token) const {
#pragma unroll 1
    for (int key = lane_index(); key < (problem.per_channel ? keys : warp_size); key += warp_size) {
      const int column = problem.per_channel ? head * key_size() + min(key, key_size() - 1) : head;
      const T a = *problem.a.at(row, column);
      const fetched<T> a_log(problem.a_log, head), dt_bias(problem.dt_bias, column);
      const compute decay = exp(log_decay_of(a_log.value(), to_compute(a) + dt_bias.value()));
      token.decay[key] = decay;
#pragma unroll
      for (int i = 1; i < per_lane; ++i) {
        if (!problem.per_channel) token.decay[key + i * warp_size] = decay;
      }
    }
  }

  KERNELS_DEVICE void prepare_gate(int head, std::int64_t row, inputs& token) const {
    in_portions(own_values, [&](int first) {
      const lane_share<per_lane> share = {own_values - first};
      const int value = first_value + first + share.first();
      T z[per_lane];
      compute weights[per_lane];
      share.load(problem.z.at(row, head * value_size() + value), z);
      share.load_parameter(problem.norm_weight, value, compute{1}, weights);
      share.each([&](int i) {
        const compute x = to_compute(z[i]);
        token.gate[value + i] = weights[i] * sigmoid<is_16_bit<T>>(x) * (problem.silu_gate ? x : 1);
      });
    });
  }

  /// The last warps start, since with a small part of a head only the first have state to load.
  KERNELS_DEVICE void prepare(int head, int first, int count) const {
#pragma unroll 1
    for (int item = warps() - 1 - warp_index(); item < count * tasks; item += warps()) {
      const int t = one_token ? 0 : item / tasks, kind = item - t * tasks;
      const std::int64_t row = sequence.tokens.begin + first + t;
      if (kind <= of_v) prepare_channels(kind, head, first + t, shared.tokens[t]);
      if (kind == of_decay) prepare_decay(head, row, shared.tokens[t]);
      if (kind == of_gate && problem.z.data != nullptr) prepare_gate(head, row, shared.tokens[t]);
      if (kind == of_beta && lane_index() == 0)
        shared.tokens[t].beta = sigmoid<false>(to_compute(*problem.b.at(row, head)));
      if (one_token && warps() >= tasks) break;
    }
  }

  template <int N>
  KERNELS_DEVICE static compute sum_of_squares(const compute (&values)[N]) {
    compute sum = 0;
#pragma unroll
    for (const compute value : values) sum += value * value;
    return warp_sum(sum);
  }

  KERNELS_DEVICE draft_record<compute> record(int head, int draft) const {
    const std::int64_t of_head = std::int64_t{sequence.slot} * problem.key_heads * problem.group + head;
    return {problem.records + (of_head * problem.most_drafts + draft) * problem.record_size, key_size(), value_size(),
            problem.per_channel};
  }

  /// Which draft the sequence's token t is; negative for a certain token.
  KERNELS_DEVICE int draft_of(int t) const { return one_token ? -1 : t - sequence.certain(); }

  KERNELS_DEVICE void advance(Unit& unit, const head_state<State>& state, int head, int first, int count,
                              unsigned round) const {
    unit.widen();
#pragma unroll 1
    for (int draft = 0; draft < (first == 0 ? sequence.accepted : draft_of(first)); ++draft)
      unit.apply(record(head, draft));
#pragma unroll 1
    for (int t = 0; t < count; ++t) {
      const int draft = draft_of(first + t);
      if (draft == 0) unit.store(state);
      unit.advance(shared.tokens[t], [&](int value, compute output, compute delta, int copy) {
        compute* target = &shared.outputs[round % 2][t][value];
        if (!is_split() && copy == 0) *target = output;
        if (is_split() && copy < partition.splits && value < value_size())
          ptx::send((rank & -partition.splits) + copy, ptx::shared_address(target), output, arrivals(round).address);
        if (draft >= 0 && copy == 0) shared.tokens[t].v[value] = delta;
      });
    }
    if (draft_of(first + count) <= 0) unit.store(state);
  }

  /// Once no warp reads the old ones. A draft's deltas have replaced its v. A call with drafts splits no head.
  KERNELS_DEVICE void write_records(int head, int first, int count) const {
#pragma unroll 1
    for (int t = max(-draft_of(first), 0); t < count; ++t) {
      const draft_record<compute> own = record(head, draft_of(first + t));
#pragma unroll 1
      for (int i = thread_index(); i < max(own.keys, own.values); i += Unit::block_threads) {
        if (i < own.keys) own.k[i] = shared.tokens[t].k[i];
        if (i < own.values) own.deltas()[i] = shared.tokens[t].v[i];
        if (i < (own.per_channel ? own.keys : 1)) own.decays()[i] = shared.tokens[t].decay[i];
      }
    }
  }

  /// Writes result(value) for each of this block's values of token t.
  template <class Result>
  KERNELS_DEVICE void write_row(int head, int t, Result result) const {
    T* row = problem.out.at(sequence.tokens.begin + t, head * value_size());
#pragma unroll 1
    for (int value = first_value + thread_index(); value < first_value + own_values; value += warps() * warp_size)
      row[value] = round_to<T>(result(value));
  }

  KERNELS_DEVICE void write_outputs(int head, int first, int count, unsigned round) const {
    if (is_split()) arrivals(round).wait(round / 2 % 2);
#pragma unroll 1
    for (int t = 0; t < count; ++t) {
      const compute* outputs = shared.outputs[round % 2][t];
      compute own[most_values / warp_size];
#pragma unroll
      for (int i = 0; i < most_values / warp_size; ++i)
        own[i] = i * warp_size + lane_index() < value_size() ? outputs[i * warp_size + lane_index()] : 0;
      const compute scale = rsqrt(sum_of_squares(own) * problem.per_value + problem.eps);
      write_row(head, first + t, [&](int value) {
        return problem.z.data != nullptr ? outputs[value] * scale * shared.tokens[t].gate[value] : outputs[value];
      });
    }
  }

  /// Preparing several tokens leaves no registers for the state. It goes to the L2 cache meanwhile, as do accepted
  /// drafts.
  KERNELS_DEVICE void prefetch(const head_state<State>& state, int head) const {
    const auto ask = [](const auto* data, int count) {
      constexpr int step = 64 / sizeof(*data);
#pragma unroll 1
      for (int i = thread_index() * step; i < count; i += Unit::block_threads * step)
        asm volatile("prefetch.global.L2 [%0];" ::"l"(data + i));
    };
    ask(state.data, state.keys * state.values);
    ask(record(head, 0).k, sequence.accepted * problem.record_size);
  }

  KERNELS_DEVICE void take_round(int head, int first, int count, unsigned round) const {
    const head_state<State> state = {
        problem.state + sequence.slot * problem.pitch + std::int64_t{head} * (key_size() * value_size()), key_size(),
        value_size()};
    const bool present = first > 0 || sequence.has_state;
    int value = warp_index() * Unit::values;
    Unit unit;
    if (one_token && value < own_values) unit.load(state, first_value + value, present);
    if (!one_token && first == 0 && present) prefetch(state, head);
    prepare(head, first, count);
    if (Form == step_form::usual) unit.load(state, first_value + value, present && value < own_values);
    __syncthreads();
    if (partition.blocks() > 1) ptx::cluster_arrive();
    if (is_split() && thread_index() == 0) arrivals(round).arrive_expecting(count * value_size() * sizeof(compute));
#pragma unroll 1
    while (value < own_values) {
      if (!usual) unit.load(state, first_value + value, present);
      advance(unit, state, head, first, count, round);
      value += warps() * Unit::values;
      if (Form == step_form::usual && value >= own_values) break;  // which frees the unit's registers
      if (usual && value < own_values) unit.load(state, first_value + value, present);
    }
    if (!is_split()) __syncthreads();
    write_records(head, first, count);
    // The first warp stays even without values of its own, as long as other blocks may send to this one.
    if (warp_index() * warp_size < max(own_values, 1)) write_outputs(head, first, count, round);
  }

  /// Ends a round: every block of the cluster has then read the convolution's state.
  KERNELS_DEVICE void await_cluster() const {
    if (partition.blocks() > 1) ptx::cluster_wait();
  }

  /// Ends a head's last round. The last warps update the convolution's state, while the first write outputs. The
  /// cluster's first block has q and k.
  KERNELS_DEVICE void update_conv_state(int head, bool with_keys) const {
    const int part = warps() - 1 - warp_index();
    const bool updates = part == of_v || (part < of_v && with_keys && rank == 0);
    if (!updates) return await_cluster();
    if constexpr (usual) {
      channels_of(part, head, 0).update_state([&] { await_cluster(); });
    } else {
      await_cluster();
      in_portions(part == of_v ? own_values : 1, [&](int first) { channels_of(part, head, first).update_state(); });
    }
  }

  KERNELS_DEVICE void run(int first_head) const {
    const int tokens = one_token ? 1 : sequence.tokens.size();
    unsigned round = 0;
#pragma unroll 1
    for (int h = first_head; h < problem.group; h += partition.owners) {
      const int head = key_head * problem.group + h;
      if (!problem.pool.has(sequence.slot)) {
#pragma unroll 1
        for (int t = 0; t < tokens; ++t) write_row(head, t, [](int) { return compute{0}; });
        continue;
      }
      // A sequence without tokens has a round too, in which its state may be cleared.
      int left = tokens;
      do {
        if (round > 0) __syncthreads();
        take_round(head, tokens - left, min(left, round_tokens), round++);
        if (left > round_tokens) await_cluster();
      } while ((left -= round_tokens) > 0);
      update_conv_state(head, h + partition.owners >= problem.group);
    }
  }
};

/// Has `value` worked out, and every line of the parameters fetched into the constant cache, while the previous kernel
/// still runs. Their sum feeds an instruction that does nothing, but that the compiler cannot drop.
template <class Parameters>
KERNELS_DEVICE void prepare_while_waiting(const Parameters& parameters, int value) {
  constexpr int line_bytes = 64;
  auto sum = static_cast<unsigned>(value);
#pragma unroll
  for (int byte = 0; byte < static_cast<int>(sizeof(Parameters)); byte += line_bytes)
    sum += reinterpret_cast<const unsigned char*>(&parameters)[byte];
  asm volatile("{ .reg .pred never; setp.eq.u32 never, %0, 0xffffffff; @never nanosleep.u32 0; }" ::"r"(sum));
}

template <class T, class State, class Unit, step_form Form>
static __global__ void __launch_bounds__(Unit::most_threads, 1)
    gated_delta_kernel(const __grid_constant__ delta_problem<T, State> problem,
                       const __grid_constant__ delta_partition partition) {
  using block = delta_block<T, State, Unit, Form>;
  __shared__ typename block::memory shared;
  const int cluster = block_index() / partition.blocks();
  const int rank = block_index() - cluster * partition.blocks();
  const int s = cluster / problem.key_heads;
  const int first_head = rank / partition.splits;
  const int first_value = min((rank - first_head * partition.splits) * partition.values_of_split, problem.values);
  if (KERNELS_ARCH >= 900 && partition.splits > 1) {
    if (thread_index() < 2) ptx::mbarrier{ptx::shared_address(&shared.arrivals[thread_index()])}.init(1);
    ptx::publish_mbarriers();
    ptx::cluster_arrive();
    ptx::cluster_wait();
  }
  prepare_while_waiting(problem, s + first_value);
  await_previous_kernel();
  const delta_sequence sequence(problem, s, block::one_token);
  block{problem,
        partition,
        shared,
        sequence,
        cluster - s * problem.key_heads,
        rank,
        first_value,
        min(partition.values_of_split, problem.values - first_value)}
      .run(first_head);
}

}  // namespace kernels::detail::recurrent_state
