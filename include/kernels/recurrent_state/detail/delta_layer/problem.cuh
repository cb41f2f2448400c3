// A gated_delta_layer as the kernels see it.
//
// With S the state before a token, after its decay, the backward pass keeps two rows for each token and head:
//   the residual        r = v - S k,     so that the token adds beta r k^T to the state
//   the sensitivity     w = dS k,        where dS is the gradient of the state after it; d_v is beta w
// A forward scan finds r, and a reverse scan w. Neither needs the other, and the remaining gradients follow from both.
#pragma once

#include <cstdint>

#include <kernels/recurrent_state/detail/delta_layer/tuning.hpp>
#include <kernels/recurrent_state/detail/delta_layer/validate.hpp>
#include <kernels/recurrent_state/detail/gated_delta/problem.cuh>

namespace kernels::detail::recurrent_state {

/// What a scan writes for each token. The last one runs in reverse.
enum class scan_kind { outputs, residuals, sensitivities };

template <class T>
struct layer_problem {
  using compute = compute_t<T>;
  using parameter = either<const T, const float>;

  sequence_list sequences;
  const std::int32_t* slots;
  const std::uint8_t* has_initial_state;
  int slot_count, key_heads, heads, group, keys, values;
  token_rows<const T> q, k, v;
  parameter a, b, a_log, dt_bias;
  std::int64_t a_stride, b_stride, pitch;
  int key_step, value_step;  ///< within a head's state
  compute scale;
  delta_beta beta;
  bool normalise;

  template <class Layer>
  layer_problem(const Layer& layer, const std::int32_t* slot_indices)
      : sequences(layer),
        slots(slot_indices),
        has_initial_state(layer.has_initial_state),
        slot_count(static_cast<int>(recurrent_state::slot_count(layer))),
        key_heads(static_cast<int>(layer.shape.key_heads)),
        heads(static_cast<int>(layer.shape.value_heads)),
        group(heads / key_heads),
        keys(static_cast<int>(layer.shape.key_size)),
        values(static_cast<int>(layer.shape.value_size)),
        q(rows_of(layer.q, layer.strides.q, key_heads * keys)),
        k(rows_of(layer.k, layer.strides.k, key_heads * keys)),
        v(rows_of(layer.v, layer.strides.v, heads * values)),
        a(either_of(layer.a)),
        b(either_of(layer.b)),
        a_log(either_of(layer.a_log)),
        dt_bias(either_of(layer.dt_bias)),
        a_stride(row_stride(layer.a_stride, heads)),
        b_stride(row_stride(layer.b_stride, heads)),
        pitch(row_stride(layer.state_format.pitch, delta_states(layer).cols)),
        key_step(layer.state_format.layout == delta_state_layout::keys_first ? values : 1),
        value_step(layer.state_format.layout == delta_state_layout::keys_first ? 1 : keys),
        scale(static_cast<compute>(scale_of(layer))),
        beta(layer.beta),
        normalise(layer.normalise) {}
};

/// The state that a scan starts from, and where it leaves its last. Each is optional.
template <class T>
struct scan_states {
  either<const T, const float> first;
  either<T, float> last;
};

/// One value head of one sequence.
template <class T>
struct head_of_sequence {
  const layer_problem<T>& layer;
  int s, head, key_head, slot;
  token_range tokens;

  /// `index` counts the heads of all the sequences.
  KERNELS_DEVICE head_of_sequence(const layer_problem<T>& problem, int index)
      : layer(problem),
        s(index / layer.heads),
        head(index - s * layer.heads),
        key_head(head / layer.group),
        slot(layer.slots != nullptr ? layer.slots[s] : s),
        tokens(layer.sequences[s]) {}

  [[nodiscard]] KERNELS_DEVICE bool is_padding() const { return slot < 0 || slot >= layer.slot_count; }
  [[nodiscard]] KERNELS_DEVICE int chunks() const { return ceil_div(tokens.size(), chunk_tokens); }

  [[nodiscard]] KERNELS_DEVICE token_range chunk(int c) const {
    const std::int64_t begin = tokens.begin + std::int64_t{c} * chunk_tokens;
    return {begin, min(begin + chunk_tokens, tokens.end)};
  }

  /// Whether its initial state counts.
  [[nodiscard]] KERNELS_DEVICE bool has_state() const {
    return layer.has_initial_state == nullptr || layer.has_initial_state[s] != 0;
  }

  /// Element i has the key and the value `corner` + place(i), which may lie outside the head.
  template <int N, class Place>
  KERNELS_DEVICE void load_state(compute_t<T> (&elements)[N], const scan_states<T>& states, bool reverse, int2 corner,
                                 Place place) const {
#pragma unroll
    for (auto& element : elements) element = 0;
    if (!states.first.exists() || !(reverse || has_state())) return;
    states.first.visit([&](const auto* pool) {
      each_element<N>(pool, corner, place, [&](int i, const auto& stored) { elements[i] = to_compute(stored); });
    });
  }

  template <int N, class Place>
  KERNELS_DEVICE void store_state(const compute_t<T> (&elements)[N], const scan_states<T>& states, bool reverse,
                                  int2 corner, Place place) const {
    if (!states.last.exists()) return;
    const bool counts = !reverse || has_state();
    states.last.visit([&]<class State>(State* pool) {
      each_element<N>(pool, corner, place,
                      [&](int i, State& stored) { stored = round_to<State>(counts ? elements[i] : 0); });
    });
  }

  /// Zeros for `count` values of every token, from `first` on.
  KERNELS_DEVICE void clear(const token_rows<T>& rows, int first, int count) const {
    const int end = min(first + count, layer.values);
    for (std::int64_t token = tokens.begin; token < tokens.end; ++token) {
      if (first + thread_index() < end) *rows.at(token, head * layer.values + first + thread_index()) = T{};
    }
  }

 private:
  template <int N, class State, class Place, class Use>
  KERNELS_DEVICE void each_element(State* pool, int2 corner, Place place, Use use) const {
    int key_step = layer.key_step, value_step = layer.value_step;
    // Or else the compiler keeps the loads' addresses for the stores, all through the scan.
    asm volatile("" : "+r"(key_step), "+r"(value_step), "+r"(corner.x), "+r"(corner.y));
    State* own = pool + slot * layer.pitch + std::int64_t{head} * (layer.keys * layer.values) +
                 (corner.x * key_step + corner.y * value_step);
    const int2 left = {layer.keys - corner.x, layer.values - corner.y};
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const int2 at = place(i);
      State* element = own + at.x * key_step + at.y * value_step;
      if (at.x < left.x && at.y < left.y) use(i, *element);
    }
  }
};

/// Numbers the chunks of all the sequences, without a scan over them. A ragged batch leaves a gap of at most one
/// number after each.
struct chunk_list {
  const sequence_list& sequences;

  [[nodiscard]] std::int64_t size() const {
    return sequences.offsets != nullptr && sequences.count > 0
               ? std::int64_t{sequences.count} + sequences.tokens / chunk_tokens
               : std::int64_t{sequences.count} * ceil_div(sequences.tokens, chunk_tokens);
  }

  [[nodiscard]] KERNELS_DEVICE std::int64_t first_of(int s) const {
    return sequences.offsets != nullptr ? sequences[s].begin / chunk_tokens + s
                                        : std::int64_t{s} * ceil_div(sequences.tokens, chunk_tokens);
  }

  /// The tokens of the chunk with this number; none in a gap.
  [[nodiscard]] KERNELS_DEVICE token_range operator[](int number) const {
    int s = sequences.offsets != nullptr ? 0 : number / ceil_div(sequences.tokens, chunk_tokens);
    for (int high = sequences.offsets != nullptr ? sequences.count : 0; high - s > 1;) {
      const int middle = s + (high - s) / 2;
      (first_of(middle) <= number ? s : high) = middle;
    }
    const token_range whole = sequences[s];
    const std::int64_t begin = whole.begin + (number - first_of(s)) * chunk_tokens;
    if (begin < whole.begin || begin >= whole.end) return {0, 0};
    return {begin, min(begin + chunk_tokens, whole.end)};
  }
};

template <class T>
struct layer_gradients {
  token_rows<T> q, k, v;
  either<T, float> a, b;
  std::int64_t a_stride, b_stride;
  /// Optional [2, heads, all_tokens]: what each token adds to the gradients of a_log and of dt_bias.
  compute_t<T>* terms;
  std::int64_t all_tokens;
};

template <class T>
struct backward_problem {
  layer_problem<T> layer;
  layer_gradients<T> d;
  token_rows<const T> d_out;  ///< of the rule
  scan_states<T> states, d_states;
};

}  // namespace kernels::detail::recurrent_state
