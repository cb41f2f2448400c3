// A Gated DeltaNet layer on the host, and its step on either executor.
#pragma once

#include <cstdint>
#include <vector>

#include <support/compare.hpp>
#include <support/harness.hpp>
#include <support/random.hpp>

namespace kernels::support {

/// A token is q, k, v, z, a and b side by side, as one projection gives them. An empty array is absent.
template <class T, class State = compute_t<T>>
struct delta_layer {
  gated_delta_shape shape = {};
  delta_decay decay = delta_decay::per_head;
  std::vector<T> tokens = {}, conv_weight = {}, conv_bias = {}, conv_state = {}, dt_bias = {}, norm_weight = {};
  std::vector<float> a_log = {};
  std::vector<State> state = {};
  int history = 3;
  conv_state_format conv_format = {};
  delta_state_format format = {};
  bool has_norm = true;
  delta_gate gate = delta_gate::silu;
  std::vector<std::int32_t> offsets = {}, slots = {};
  std::vector<std::uint8_t> has_state = {};
  int misalign = 0;
  std::vector<std::int32_t> drafts = {}, accepted = {};
  std::vector<compute_t<T>> records = {};
  int most_drafts = 0;

  [[nodiscard]] std::int64_t keys() const { return shape.key_heads * shape.key_size; }
  [[nodiscard]] std::int64_t values() const { return shape.value_heads * shape.value_size; }
  [[nodiscard]] std::int64_t channels() const { return 2 * keys() + values(); }
  [[nodiscard]] std::int64_t decays() const {
    return shape.value_heads * (decay == delta_decay::per_channel ? std::int64_t{shape.key_size} : 1);
  }
  /// Columns that make a row whole vectors, if the heads are.
  [[nodiscard]] std::int64_t spare() const { return shape.key_size % 8 == 0 ? -(decays() + shape.value_heads) & 7 : 0; }
  [[nodiscard]] std::int64_t row() const { return channels() + values() + decays() + shape.value_heads + spare(); }

  /// Fills every array, for a pool of this many slots.
  void randomise(random_source& random, std::int64_t pool) {
    const std::int64_t length = conv_format.length == integer::unset ? history : std::int64_t{conv_format.length};
    format.slots = pool;
    tokens = random.normal<T>(shape.tokens * (offsets.empty() ? std::int64_t{shape.sequences} : 1) * row());
    conv_weight = random.normal<T>(channels() * (history + 1), 0.5);
    conv_bias = random.normal<T>(channels());
    conv_state = random.normal<T>(pool * channels() * length);
    dt_bias = random.normal<T>(decays());
    norm_weight = random.normal<T>(shape.value_size);
    a_log = random.normal<float>(shape.value_heads);
    state = random.normal<State>(pool * detail::row_stride(format.pitch, values() * shape.key_size));
  }

  /// Call it before `randomise`, for a pool of this many slots.
  void allow_drafts(int most, std::int64_t pool) {
    most_drafts = most;
    conv_format.length = history + most;
    conv_format.order = conv_state_order::history_then_drafts;
    records = poison<compute_t<T>>(pool * most * delta_draft_elements(shape, decay));
  }

  void drop_convolution() { conv_weight = conv_bias = conv_state = {}; }

  template <class Executor>
  gated_delta_args<T, State> describe(harness<Executor>& on) const {
    const T* q = on.input(tokens, misalign);
    const auto column = [q](std::int64_t first) { return q != nullptr ? q + first : nullptr; };
    return {.shape = shape,
            .q = q,
            .k = column(keys()),
            .v = column(2 * keys()),
            .strides = {row(), row(), row()},
            .a = column(channels() + values()),
            .b = column(channels() + values() + decays()),
            .a_stride = row(),
            .b_stride = row(),
            .a_log = on.input(a_log).data(),
            .dt_bias = on.input(dt_bias).data(),
            .decay = decay,
            .conv = {.weight = on.input(conv_weight).data(),
                     .bias = on.input(conv_bias).data(),
                     .history = history,
                     .format = conv_format},
            .norm = {.z = has_norm ? column(channels()) : nullptr,
                     .z_stride = row(),
                     .weight = has_norm ? on.input(norm_weight).data() : nullptr,
                     .gate = gate},
            .state_format = format,
            .offsets = on.input(offsets),
            .slots = on.input(slots),
            .has_initial_state = on.input(has_state),
            .zero_other_tokens = true,
            .mark_slot_conflicts = true,
            .draft_tokens = on.input(drafts),
            .accepted_tokens = on.input(accepted),
            .drafts = {.most = most_drafts}};
  }
};

/// Returns the outputs, and leaves the new states in `host`.
template <class Executor, class T, class State>
std::vector<double> step(delta_layer<T, State>& host) {
  constexpr int padding = 3;
  harness<Executor> on;
  const auto state = on.input(host.state, host.misalign);
  const auto conv_state = on.input(host.conv_state);
  const auto out = on.template output<T>(std::ssize(host.tokens) / host.row() * (host.values() + padding));
  const auto records = on.input(host.records);
  auto args = host.describe(on);
  args.drafts.records = records;
  args.state = state;
  args.conv.state = conv_state;
  args.out = out;
  args.out_stride = host.values() + padding;
  on.run(args);
  host.state = state.read();
  host.records = records.read();
  host.conv_state = conv_state.read();
  return doubles(unpadded(out.read(), host.values(), padding));
}

}  // namespace kernels::support
