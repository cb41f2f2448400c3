// The causal convolution's arguments as its kernels see them, and a channel's window in memory.
//
// A state is of type T or `Other`, which is float unless the call needs a third type. So the usual pairs of types
// share their kernels.
#pragma once

#include <cstdint>
#include <type_traits>

#include <kernels/detail/device/activation.cuh>
#include <kernels/detail/device/rounded.hpp>
#include <kernels/detail/either.hpp>
#include <kernels/recurrent_state/detail/causal_conv/validate.hpp>
#include <kernels/recurrent_state/detail/sequences.cuh>

namespace kernels::detail::recurrent_state {

template <class T, class State>
using other_format = std::conditional_t<format_of<T> == format_of<State>, float, format_t<State>>;

template <class T, class Other>
struct causal_inputs {
  using element = T;
  using compute = compute_t<T>;

  token_parts<const T> x;
  either<const T, const float> weight, bias;
  sequence_list sequences;
  either<const T, const Other> state_in;
  const std::uint8_t* has_initial_state;
  const std::int32_t* document_ids;
  state_pool pool;
  int history, channels;
  bool silu;

  template <class Args>
  explicit causal_inputs(const Args& args)
      : x(inputs_in(args).parts(args)),
        weight{as_format(args.weight), args.float_weight},
        bias{as_format(args.bias), args.float_bias},
        sequences(args),
        state_in(decltype(state_in)::of(args.state_in)),
        has_initial_state(args.has_initial_state),
        document_ids(args.document_ids),
        pool(args.state, args.shape),
        history(static_cast<int>(args.shape.history)),
        channels(static_cast<int>(channel_count(args.shape))),
        silu(args.silu) {}

  KERNELS_DEVICE bool has_state(int s) const { return has_initial_state == nullptr || has_initial_state[s] != 0; }
  KERNELS_DEVICE bool reads_state(int s) const { return state_in.exists() && has_state(s); }
  KERNELS_DEVICE int document(std::int64_t token) const { return document_ids != nullptr ? document_ids[token] : 0; }

  KERNELS_DEVICE compute activate(compute z) const { return silu ? rounded::multiply(z, sigmoid<is_16_bit<T>>(z)) : z; }

  KERNELS_DEVICE compute activation_derivative(compute z) const {
    if (!silu) return 1;
    const compute share = sigmoid<is_16_bit<T>>(z);
    return share * (1 + z * (1 - share));
  }
};

/// Where a sequence's window is. Its positions are the history, from 0, and then the tokens. In a state that is longer
/// than the history, negative ones reach the older entries.
struct window_place {
  int s;
  token_range tokens;
  int slot;
  bool reads_state;
  int first_entry = 0;  ///< that of position 0

  /// For an entry that is less than one length outside the state.
  KERNELS_DEVICE static int wrapped(int entry, const state_pool& pool) {
    const auto length = static_cast<int>(pool.length);
    return entry < 0 ? entry + length : entry >= length ? entry - length : entry;
  }

  KERNELS_DEVICE std::int64_t state_index(const state_pool& pool, int c, int position) const {
    return pool.index(slot, c, wrapped(first_entry + position, pool));
  }
};

/// One channel of one sequence, read from memory as it is needed.
template <class T, class Other>
struct channel_window {
  using compute = compute_t<T>;

  const causal_inputs<T, Other>& in;
  const window_place& place;
  int c;
  channel_view<const T> x = in.x.channel(c, place.s, place.tokens.begin);

  KERNELS_DEVICE compute weight(int j) const { return in.weight[std::int64_t{c} * (in.history + 1) + j]; }

  KERNELS_DEVICE compute operator[](std::int64_t position) const {
    if (position >= in.history) return to_compute(x[window_token(position, in.history)]);
    return place.reads_state ? in.state_in[place.state_index(in.pool, c, static_cast<int>(position))] : 0;
  }

  /// Token t's sum, where there are no documents. Every kernel adds in this order.
  KERNELS_DEVICE compute sum(std::int64_t t) const {
    compute z = in.bias.value_or(c, 0);
    for (int j = 0; j <= in.history; ++j) z = rounded::multiply_add(weight(j), (*this)[t + j], z);
    return z;
  }
};

template <class T, class Other>
struct causal_forward_problem {
  causal_inputs<T, Other> in;
  token_parts<T> out;
  either<T, Other> state_out;
  const std::int32_t *slots, *write_slots, *draft_tokens, *accepted_tokens, *positions;
  bool in_place;

  template <class Args>
  explicit causal_forward_problem(const Args& args)
      : in(args),
        out(outputs_in(args).parts(args)),
        state_out(decltype(state_out)::of(args.state_out)),
        slots(args.slots),
        write_slots(args.write_slots),
        draft_tokens(args.draft_tokens),
        accepted_tokens(args.accepted_tokens),
        positions(args.positions),
        in_place(args.state_in == args.state_out) {}

  KERNELS_DEVICE int slot(int s) const { return slots != nullptr ? slots[s] : s; }
  KERNELS_DEVICE int write_slot(int s, int read_slot) const {
    return write_slots != nullptr ? write_slots[s] : read_slot;
  }
};

/// A sequence's window, and what becomes of its state.
struct sequence_head : window_place {
  bool padding;
  int write_slot;
  int kept = 0;           ///< the window's last values, which make the new state; 0 if none is written
  int unchanged = 0;      ///< those of them that a circular state already holds
  int first_written = 0;  ///< the entry of the first

  template <class Problem>
  KERNELS_DEVICE sequence_head(const Problem& problem, int sequence)
      : window_place{sequence, problem.in.sequences[sequence], problem.slot(sequence), false},
        padding(!problem.in.pool.has(slot)),
        write_slot(problem.write_slot(s, slot)) {
    const auto& in = problem.in;
    const auto length = static_cast<int>(in.pool.length);
    const int room = length - in.history;
    const auto clamped = [&](const std::int32_t* array, int most) {
      return array != nullptr ? min(max(array[s], 0), most) : 0;
    };
    reads_state = !padding && in.reads_state(s);
    const bool has_drafts = in.pool.order == conv_state_order::history_then_drafts;
    first_entry = has_drafts ? clamped(problem.accepted_tokens, room) : room;
    if (!padding && problem.state_out.exists() && in.pool.has(write_slot))
      kept = has_drafts ? in.history + clamped(problem.draft_tokens, min(room, tokens.size())) : length;
    if (problem.positions == nullptr || length == 0) return;
    const int next = wrapped(problem.positions[s] % length, in.pool);
    first_entry = wrapped(next - in.history, in.pool);
    first_written = wrapped(next + tokens.size() % length, in.pool);
    if (problem.in_place && reads_state && write_slot == slot) unchanged = max(length - tokens.size(), 0);
  }

  /// Calls move(position, index in the pool) for each value of channel c's new state. They ascend, so an entry is read
  /// before it is overwritten.
  template <class Inputs, class Move>
  KERNELS_DEVICE void each_kept(const Inputs& in, int c, Move move) const {
    const std::int64_t first = in.pool.index(write_slot, c);
#pragma unroll 1
    for (int h = unchanged; h < kept; ++h) {
      move(std::int64_t{tokens.size()} + in.history - kept + h,
           first + std::int64_t{wrapped(first_written + h, in.pool)} * static_cast<int>(in.pool.entry_step));
    }
  }
};

template <class T, class Other>
struct causal_backward_problem {
  using compute = compute_t<T>;

  causal_inputs<T, Other> in;
  token_parts<const T> d_out;
  token_parts<T> dx;
  bool wants_dx;
  either<const T, const Other> d_state_out;
  either<T, Other> d_state_in;
  either<T, float> d_weight, d_bias;
  compute* partial_sums = nullptr;  ///< [chunks, width + 1, channels], the bias last; null if neither is wanted

  template <class Args>
  explicit causal_backward_problem(const Args& args)
      : in(args),
        d_out(output_gradients_in(args).parts(args)),
        dx(wants_input_gradient(args) ? input_gradients_in(args).parts(args) : token_parts<T>{}),
        wants_dx(wants_input_gradient(args)),
        d_state_out(decltype(d_state_out)::of(args.d_state_out)),
        d_state_in(decltype(d_state_in)::of(args.d_state_in)),
        d_weight{as_format(args.d_weight), args.d_float_weight},
        d_bias{as_format(args.d_bias), args.d_float_bias} {}

  KERNELS_DEVICE window_place place(int s, token_range tokens) const { return {s, tokens, s, in.reads_state(s)}; }

  KERNELS_DEVICE compute* partial_sum(std::int64_t chunk, int j, int c) const {
    return partial_sums + (chunk * (in.history + 2) + j) * in.channels + c;
  }

  /// What the final state adds to the gradient at a position of the window.
  KERNELS_DEVICE compute from_final_state(int s, int c, std::int64_t position, std::int64_t count) const {
    return position < count ? 0 : d_state_out.value_or(in.pool.index(s, c, position - count), 0);
  }

  /// `from_sums` is what the tokens' sums give to that entry.
  KERNELS_DEVICE void store_state_gradient(int s, int c, int entry, int count, compute from_sums) const {
    d_state_in.set(in.pool.index(s, c, entry), in.has_state(s) ? from_sums + from_final_state(s, c, entry, count) : 0);
  }
};

}  // namespace kernels::detail::recurrent_state
