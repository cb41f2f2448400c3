// The part of a head's state that a warp holds in registers: two runs' worth of values, by all the keys. A value's
// update needs no other value, so warps do not wait for each other.
#pragma once

#include <kernels/detail/device/pack.cuh>
#include <kernels/detail/device/reduce.cuh>
#include <kernels/detail/device/rounded.hpp>

namespace kernels::detail::recurrent_state {

/// What one token gives to one head. q and k are normalised, and zero past the head's keys.
template <class Value, int Keys, int Values>
struct alignas(vector_bytes) token_inputs {
  Value q[Keys], k[Keys], decay[Keys];
  Value v[Values], gate[Values];
  Value beta;
};

/// What a draft does to a head's state: S = S * decay + delta k^T.
template <class Value>
struct draft_record {
  Value* k;
  int keys, values;
  bool per_channel;

  KERNELS_DEVICE Value* deltas() const { return k + keys; }
  KERNELS_DEVICE Value* decays() const { return deltas() + values; }
};

template <class State>
struct head_state {
  State* data;
  int keys, values;
};

/// `Whole` says that the state's lines move as aligned vectors.
template <class Value, class State, int Keys, bool KeysFirst, bool Whole>
class state_unit {
  static constexpr int n = !KeysFirst && is_16_bit<State> ? 4 : vector_elements<State>, runs = Keys / 16;
  /// With values first, 8 lanes read a stretch of one value's keys. With keys first, 2 lanes read one key's values.
  static constexpr int lanes_of_line = KeysFirst ? 2 : 8;
  static constexpr int own_values = KeysFirst ? n : n / 2;
  static constexpr int runs_of_value = runs / own_values;

 public:
  static constexpr int keys = Keys, values = 2 * n;
  /// The most threads of a multiprocessor that have registers for a unit and the work on it.
  static constexpr int most_threads = runs * n * sizeof(Value) <= 128   ? 512
                                      : runs * n * sizeof(Value) <= 256 ? 384
                                                                        : 256;
  /// It holds two blocks, so that one loads while the other works.
  static constexpr int block_threads = most_threads / 2;

  /// Zeros, unless it is `present`.
  KERNELS_DEVICE void load(const head_state<State>& head, int first_value, bool present) {
    first_value_ = first_value;
#pragma unroll
    for (int r = 0; r < runs; ++r) {
      const int count = present ? elements_of(head, r) : 0;
      loaded_[r] = {};
      if (count > 0) loaded_[r] = load_run<n>(address_of(head, r), count, Whole);
    }
  }

  /// Waits for the load.
  KERNELS_DEVICE void widen() {
#pragma unroll
    for (int e = 0; e < runs * n; ++e) state_[e / n][e % n] = static_cast<Value>(to_compute(loaded_[e / n].get(e % n)));
  }

  KERNELS_DEVICE void store(const head_state<State>& head) const {
#pragma unroll
    for (int r = 0; r < runs; ++r) {
      if constexpr (Whole) {
        if (elements_of(head, r) > 0) store_global<n>(address_of(head, r), round_pack<State>(state_[r]));
      } else {
        store_elements<n>(address_of(head, r), round_pack<State>(state_[r]), elements_of(head, r));
      }
    }
  }

  /// Repeats what `advance` did for a token, bit for bit.
  KERNELS_DEVICE void apply(const draft_record<Value>& record) {
    Value deltas[own_values];
#pragma unroll
    for (int own = 0; own < own_values; ++own)
      deltas[own] = value_of(own) < record.values ? record.deltas()[value_of(own)] : 0;
    const auto at = [&](const Value* line, int key) { return key < record.keys ? line[key] : 0; };
    if (record.per_channel) {
      each([&](Value& state, int, int key) { state = rounded::multiply(state, at(record.decays(), key)); });
    } else {
      each([decay = record.decays()[0]](Value& state, int, int) { state = rounded::multiply(state, decay); });
    }
    each([&](Value& state, int own, int key) { state = rounded::multiply_add(deltas[own], at(record.k, key), state); });
  }

  /// One token of the rule. Calls emit(value, its output, its delta, copy) in the 8 or more lanes that have each value,
  /// which `copy` counts.
  template <class Inputs, class Emit>
  KERNELS_DEVICE void advance(const Inputs& token, Emit emit) {
    Value recalled[own_values] = {};
    each([&](Value& state, int own, int key) {
      state = rounded::multiply(state, token.decay[key]);
      recalled[own] += state * token.k[key];
    });
    add_over_keys(recalled);
    Value deltas[own_values];
#pragma unroll
    for (int own = 0; own < own_values; ++own) deltas[own] = token.beta * (token.v[value_of(own)] - recalled[own]);
    Value outputs[own_values] = {};
    each([&](Value& state, int own, int key) {
      state = rounded::multiply_add(deltas[own], token.k[key], state);
      outputs[own] += state * token.q[key];
    });
    add_over_keys(outputs);
#pragma unroll
    for (int own = 0; own < own_values; ++own)
      emit(value_of(own), outputs[own], deltas[own], KeysFirst ? line() : column());
  }

 private:
  KERNELS_DEVICE static int line() { return lane_index() / lanes_of_line; }
  KERNELS_DEVICE static int column() { return lane_index() % lanes_of_line; }

  KERNELS_DEVICE static int own_of(int r, int i) { return KeysFirst ? i : r / runs_of_value; }
  KERNELS_DEVICE static int key_of(int r, int i) {
    return KeysFirst ? r * 16 + line() : (r % runs_of_value * lanes_of_line + column()) * n + i;
  }
  KERNELS_DEVICE int value_of(int own) const {
    return first_value_ + (KeysFirst ? column() * n + own : own * 4 + line());
  }

  /// How many elements lie from run r's first to the end of its line; not positive if there is none.
  KERNELS_DEVICE int elements_of(const head_state<State>& head, int r) const {
    const int keys_left = head.keys - key_of(r, 0), values_left = head.values - value_of(own_of(r, 0));
    return KeysFirst ? (keys_left > 0 ? values_left : 0) : (values_left > 0 ? keys_left : 0);
  }

  KERNELS_DEVICE State* address_of(const head_state<State>& head, int r) const {
    const int key = key_of(r, 0), value = value_of(own_of(r, 0));
    return head.data + (KeysFirst ? key * head.values + value : value * head.keys + key);
  }

  template <class Use>
  KERNELS_DEVICE void each(Use use) {
#pragma unroll
    for (int e = 0; e < runs * n; ++e) use(state_[e / n][e % n], own_of(e / n, e % n), key_of(e / n, e % n));
  }

  KERNELS_DEVICE static void add_over_keys(Value (&sums)[own_values]) {
#pragma unroll
    for (int distance = KeysFirst ? lanes_of_line : 1; distance < (KeysFirst ? warp_size : lanes_of_line);
         distance *= 2) {
#pragma unroll
      for (Value& sum : sums) sum += __shfl_xor_sync(all_lanes, sum, distance);
    }
  }

  pack<State, n> loaded_[runs];
  Value state_[runs][n];
  int first_value_;
};

}  // namespace kernels::detail::recurrent_state
