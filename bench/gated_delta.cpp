#include "gated_delta.hpp"

#include <string>
#include <vector>

#include <support/measure.hpp>

namespace kernels::support {
namespace {

constexpr std::int64_t key_heads = 16, value_heads = 32, head_size = 128, history = 3;
constexpr std::int64_t keys = key_heads * head_size, values = value_heads * head_size, channels = 2 * keys + values;

/// The bytes are both states, read and written. With drafts, the sequences accept from none to all of them.
template <class Executor, class State>
measurement measure_step(std::int64_t sequences, std::int64_t tokens, delta_state_layout layout, int drafts) {
  const auto random = [](std::int64_t size) { return random_array<Executor, bfloat16>(size); };
  const auto qkv = random(sequences * tokens * channels), z = random(sequences * tokens * values);
  const auto a = random(sequences * tokens * value_heads), b = random(sequences * tokens * value_heads + 1);
  const auto weight = random(channels * (history + 1)), conv_state = random(sequences * channels * (history + drafts));
  const auto dt_bias = random(value_heads), norm_weight = random(head_size), out = random(sequences * tokens * values);
  const auto a_log = random_array<Executor, float>(value_heads);
  const auto state = random_array<Executor, State>(sequences * values * head_size);
  gated_delta_args<bfloat16, State> args = {
      .shape = {.sequences = sequences,
                .tokens = tokens,
                .key_heads = key_heads,
                .value_heads = value_heads,
                .key_size = head_size,
                .value_size = head_size},
      .q = qkv,
      .k = qkv.data() + keys,
      .v = qkv.data() + 2 * keys,
      .strides = {channels, channels, channels},
      .a = a,
      .b = b,
      .a_log = a_log.data(),
      .dt_bias = dt_bias.data(),
      .conv = {.weight = weight.data(),
               .history = history,
               .state = conv_state,
               .format = {.layout = conv_state_layout::history_first, .length = history + drafts}},
      .norm = {.z = z, .weight = norm_weight.data()},
      .state = state,
      .state_format = {.layout = layout},
      .out = out};
  std::vector<std::int32_t> counts(2 * sequences, drafts);
  for (int s = 0; s < sequences; ++s) counts[s] = s % (drafts + 1);
  const array<Executor, std::int32_t> accepted_then_drafts(counts.size());
  accepted_then_drafts.write(counts);
  const auto records = random_array<Executor, float>(1 + sequences * drafts * delta_draft_elements(args.shape), 0.1);
  if (drafts > 0) {
    args.accepted_tokens = accepted_then_drafts;
    args.draft_tokens = accepted_then_drafts.data() + sequences;
    args.drafts = {.records = records, .most = drafts};
  }
  return {.seconds = seconds_per_call(is_gpu<Executor>, prepare<Executor>(args)),
          .bytes = 2.0 * static_cast<double>(state.size() * sizeof(State) + conv_state.size() * sizeof(bfloat16))};
}

template <class State = float, class Executor = compiled_gpu>
void add_step(int sequences, int tokens, delta_state_layout layout = delta_state_layout::values_first, int drafts = 0) {
  add<Executor>("gated_delta_step/bf16/" + std::to_string(sequences) + "x" + std::to_string(tokens) +
                    (layout == delta_state_layout::keys_first ? "/keys_first" : "") +
                    (sizeof(State) == 2 ? "/bf16_state" : "") + (drafts > 0 ? "/drafts" : ""),
                [=] { return measure_step<Executor, State>(sequences, tokens, layout, drafts); });
}

}  // namespace

void add_gated_delta_steps() {
  for (const int sequences : {1, 4, 16, 64, 256}) add_step(sequences, 1);
  add_step(64, 4);
  for (const int sequences : {1, 64}) add_step(sequences, 4, delta_state_layout::values_first, 3);
  add_step(64, 1, delta_state_layout::keys_first);
  add_step<bfloat16>(64, 1);
  add_step<bfloat16>(64, 1, delta_state_layout::keys_first);
  add_step<float, cpu_reference>(1, 1);
}

}  // namespace kernels::support
