// gated_delta_step's arguments as its kernel sees them.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include <kernels/detail/device/activation.cuh>
#include <kernels/detail/either.hpp>
#include <kernels/recurrent_state/detail/gated_delta/validate.hpp>
#include <kernels/recurrent_state/detail/sequences.cuh>

namespace kernels::detail::recurrent_state {

template <class T>
struct token_rows {
  T* data;
  std::int64_t stride;

  KERNELS_DEVICE T* at(std::int64_t token, int column) const { return data + token * stride + column; }
};

template <class T>
auto rows_of(T* data, std::int64_t stride, std::int64_t columns) {
  return token_rows<std::remove_pointer_t<decltype(as_format(data))>>{as_format(data), row_stride(stride, columns)};
}

template <class T>
token_rows<const T> read_only(token_rows<T> rows) {
  return {rows.data, rows.stride};
}

/// From a float_or or a written_float_or.
template <class Array>
auto either_of(const Array& given) {
  using elements = std::remove_pointer_t<decltype(as_format(given.elements))>;
  return either<elements, std::remove_pointer_t<decltype(given.floats)>>{as_format(given.elements), given.floats};
}

template <class Compute>
KERNELS_DEVICE Compute log_decay_of(Compute a_log, Compute biased_a) {
  return -exp(a_log) * (relu(biased_a) + log1p(exp(-fabs(biased_a))));
}

/// A parameter's value whose load has been issued, and that nothing waits for until it is asked for. Zero if the
/// parameter does not exist.
template <class T>
struct fetched {
  T element = {};
  float wide = 0;

  fetched() = default;

  KERNELS_DEVICE fetched(const either<const T, const float>& array, std::int64_t index) {
    if (array.first != nullptr) element = array.first[index];
    if (array.second != nullptr) wide = array.second[index];
  }

  KERNELS_DEVICE compute_t<T> value() const { return to_compute(element) + wide; }
};

template <class T, class State>
struct delta_problem {
  using element = T;
  using compute = compute_t<T>;
  using parameter = either<const T, const float>;

  sequence_list sequences;
  const std::int32_t* slots;
  const std::uint8_t* has_initial_state;
  State* state;
  std::int64_t pitch;
  int key_heads, group, keys, values;  ///< a key head has `group` value heads
  token_rows<const T> parts[3], a, b, z;
  token_rows<T> out;
  parameter conv_weight, conv_bias, a_log, dt_bias, norm_weight;
  T* conv_state;
  state_pool pool;
  int history, older_entries;  ///< a conv state keeps that many before the history
  compute eps, q_scale, per_value;
  bool per_channel, silu_gate;
  const std::int32_t *draft_tokens, *accepted_tokens;
  compute* records;
  int most_drafts, record_size;  ///< the first is 0 in a call without drafts

  template <class Args, class Conv>
  delta_problem(const Args& args, const Conv& conv)
      : sequences(args),
        slots(args.slots),
        has_initial_state(args.has_initial_state),
        state(as_format(args.state)),
        pitch(row_stride(args.state_format.pitch, delta_states(args).cols)),
        key_heads(static_cast<int>(args.shape.key_heads)),
        group(static_cast<int>(args.shape.value_heads / args.shape.key_heads)),
        keys(static_cast<int>(args.shape.key_size)),
        values(static_cast<int>(args.shape.value_size)),
        parts{rows_of(args.q, args.strides.q, conv.shape.q_dim), rows_of(args.k, args.strides.k, conv.shape.k_dim),
              rows_of(args.v, args.strides.v, conv.shape.v_dim)},
        a(rows_of(args.a, args.a_stride, decay_count(args))),
        b(rows_of(args.b, args.b_stride, args.shape.value_heads)),
        z(rows_of(args.norm.z, args.norm.z_stride, conv.shape.v_dim)),
        out(rows_of(args.out, args.out_stride, conv.shape.v_dim)),
        conv_weight(either_of(args.conv.weight)),
        conv_bias(either_of(args.conv.bias)),
        a_log(either_of(args.a_log)),
        dt_bias(either_of(args.dt_bias)),
        norm_weight(either_of(args.norm.weight)),
        conv_state(as_format(args.conv.state)),
        pool(conv.state, conv.shape),
        history(static_cast<int>(conv.shape.history)),
        older_entries(pool.order == conv_state_order::newest_last ? static_cast<int>(pool.length) - history : 0),
        eps(static_cast<compute>(args.norm.eps)),
        q_scale(static_cast<compute>(1 / std::sqrt(keys))),
        per_value(compute{1} / static_cast<compute>(values)),
        per_channel(args.decay == delta_decay::per_channel),
        silu_gate(args.norm.gate == delta_gate::silu),
        draft_tokens(args.draft_tokens),
        accepted_tokens(args.accepted_tokens),
        records(args.drafts.records),
        most_drafts(has_drafts(args) ? static_cast<int>(args.drafts.most) : 0),
        record_size(static_cast<int>(recurrent_state::record_size(args))) {}
};

struct delta_sequence {
  token_range tokens;
  int slot;
  bool has_state;
  int accepted = 0, drafts = 0;

  template <class Problem>
  KERNELS_DEVICE delta_sequence(const Problem& problem, int s, bool is_one_token)
      : tokens(is_one_token ? token_range{s, s + 1} : problem.sequences[s]),
        slot(problem.slots != nullptr ? problem.slots[s] : s),
        has_state(problem.has_initial_state == nullptr || problem.has_initial_state[s] != 0) {
    if (is_one_token) return;
    if (problem.accepted_tokens != nullptr && has_state)
      accepted = min(max(problem.accepted_tokens[s], 0), problem.most_drafts);
    if (problem.draft_tokens != nullptr)
      drafts = min(max(problem.draft_tokens[s], 0), min(problem.most_drafts, tokens.size()));
  }

  /// The tokens before the drafts.
  [[nodiscard]] KERNELS_DEVICE int certain() const { return tokens.size() - drafts; }
};

}  // namespace kernels::detail::recurrent_state
