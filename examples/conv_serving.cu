// Serves a Qwen3.5 layer for three sequences, from pools of states: one ragged prefill, and then steps of speculative
// decoding, which on a GPU replay one CUDA graph. First the layer's convolution alone, and then all that lies between
// its projections. Either way, the kept outputs must have the bits of a single pass over the accepted tokens.
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <random>
#include <vector>

#if defined(__CUDACC__) && !defined(EXAMPLE_LINKS_COMPILED)
#include <kernels/recurrent_state.cuh>
#else
#include <kernels/recurrent_state.hpp>
#endif

#include "support/data.hpp"
#include "support/machine.hpp"

namespace {

using example::check;
using kernels::bfloat16;
using rows = std::vector<bfloat16>;
using counts = std::vector<std::int32_t>;
constexpr int channels = 2048 + 2048 + 4096;
constexpr int history = 3;
constexpr int sequences = 3;
constexpr int drafts = 2;  // after one certain token
constexpr int step_tokens = 1 + drafts;

rows random_rows(int count, int width = channels) {
  static std::mt19937_64 engine(1);
  return example::normal_values<bfloat16>(engine, static_cast<std::size_t>(count) * width, 1);
}

void append(rows& target, const rows& source, int first, int count, int width = channels) {
  target.insert(target.end(), source.begin() + first * width, source.begin() + (first + count) * width);
}

void require_same_bits(const rows& served, const rows& single_pass) {
  if (!std::ranges::equal(served, single_pass, {}, &bfloat16::bits, &bfloat16::bits))
    throw std::runtime_error("serving disagrees with a single pass");
}

template <class Machine>
void serve_convolution(Machine& machine) {
  const bfloat16* weight = machine.upload(random_rows(history + 1));
  // q, k and v are columns of one projection, and so are the outputs.
  const auto layer = [&](int count, int tokens, const bfloat16* x, bfloat16* out) {
    return kernels::causal_conv_forward_args<bfloat16>{.shape = {count, tokens, history, 2048, 2048, 4096},
                                                       .q = x,
                                                       .k = x + 2048,
                                                       .v = x + 4096,
                                                       .weight = weight,
                                                       .silu = true,
                                                       .out_q = out,
                                                       .out_k = out + 2048,
                                                       .out_v = out + 4096,
                                                       .strides = {channels, channels, channels},
                                                       .out_strides = {channels, channels, channels}};
  };
  const kernels::conv_state_format format = {
      .layout = kernels::conv_state_layout::history_first, .slots = 8, .length = history + drafts};
  bfloat16* pool = machine.upload(random_rows(8 * (history + drafts)));  // what earlier requests left
  const std::int32_t* slots = machine.upload(counts{5, 0, 2});
  const auto with_pool = [&](kernels::causal_conv_forward_args<bfloat16> args) {
    args.state_in = args.state_out = pool;
    args.state = format;
    args.slots = slots;
    return args;
  };

  const counts offsets = {0, 37, 39, 100};
  const rows prompts = random_rows(offsets.back());
  auto prefill = with_pool(layer(sequences, offsets.back(), machine.upload(prompts), machine.upload(prompts)));
  prefill.offsets = machine.upload(offsets);
  prefill.has_initial_state = machine.upload(std::vector<std::uint8_t>(sequences, 0));
  check(kernels::causal_conv_forward(Machine::executor(), prefill));
  const rows prefilled = machine.download(prefill.out_q, prompts.size());
  std::vector<rows> inputs(sequences);
  std::vector<rows> outputs(sequences);
  for (int s = 0; s < sequences; ++s) {
    append(inputs[s], prompts, offsets[s], offsets[s + 1] - offsets[s]);
    append(outputs[s], prefilled, offsets[s], offsets[s + 1] - offsets[s]);
  }

  bfloat16* x = machine.upload(random_rows(sequences * step_tokens));
  std::int32_t* accepted = machine.upload(counts(sequences, 0));
  auto decode = with_pool(layer(sequences, step_tokens, x, machine.upload(random_rows(sequences * step_tokens))));
  decode.draft_tokens = machine.upload(counts(sequences, drafts));
  decode.accepted_tokens = accepted;
  const auto step = Machine::capture([&] { check(kernels::causal_conv_forward(Machine::executor(), decode)); });
  for (const counts& verdict : {counts{2, 2, 2}, counts{2, 0, 1}, counts{0, 1, 2}, counts{1, 2, 0}}) {
    const rows tokens = random_rows(sequences * step_tokens);
    machine.write(x, tokens);
    step();
    const rows result = machine.download(decode.out_q, tokens.size());
    machine.write(accepted, verdict);  // a model would decide this on the device
    std::printf("decode step: %d, %d and %d of %d drafts accepted\n", verdict[0], verdict[1], verdict[2], drafts);
    for (int s = 0; s < sequences; ++s) {
      append(inputs[s], tokens, s * step_tokens, 1 + verdict[s]);
      append(outputs[s], result, s * step_tokens, 1 + verdict[s]);
    }
  }

  for (int s = 0; s < sequences; ++s) {
    const auto tokens = static_cast<int>(inputs[s].size() / channels);
    const auto whole = layer(1, tokens, machine.upload(inputs[s]), machine.upload(inputs[s]));
    check(kernels::causal_conv_forward(Machine::executor(), whole));
    require_same_bits(outputs[s], machine.download(whole.out_q, inputs[s].size()));
    std::printf("sequence %d: %d tokens have the bits of a single pass\n", s, tokens);
  }
}

constexpr int heads = 32, head_size = 128, values = heads * head_size;
constexpr int width = channels + values + 2 * heads;  // the projection gives q, k, v, z, a and b

/// The layer's parameters, and its pools of states.
template <class Machine>
struct whole_layer {
  static constexpr int pool_slots = 2 * sequences;
  static constexpr kernels::conv_state_format conv_format = {.slots = pool_slots, .length = history + drafts};

  Machine& machine;
  const bfloat16* conv_weight = machine.upload(random_rows(history + 1));
  const bfloat16* parameters = machine.upload(random_rows(1, 2 * heads + head_size));
  bfloat16* conv_pool = machine.upload(rows(pool_slots * (history + drafts) * channels));
  float* pool = machine.upload(std::vector<float>(pool_slots * values * head_size));
  float* records = machine.upload(std::vector<float>(pool_slots * drafts * kernels::delta_draft_elements(shape(1, 1))));

  static kernels::gated_delta_shape shape(int count, int tokens) {
    return {.sequences = count,
            .tokens = tokens,
            .key_heads = 16,
            .value_heads = heads,
            .key_size = head_size,
            .value_size = head_size};
  }

  /// Starts a sequence in each slot: the convolution, and then the rule and the norm.
  void prefill(const rows& prompts, const counts& offsets, const counts& slots) const {
    const int tokens = offsets.back();
    const bfloat16* x = machine.upload(prompts);
    bfloat16* convolved = machine.upload(rows(static_cast<std::size_t>(tokens) * channels));
    const std::int32_t *starts = machine.upload(offsets), *own_slots = machine.upload(slots);
    check(kernels::causal_conv_forward<bfloat16>(Machine::executor(),
                                                 {.shape = {sequences, tokens, history, channels, 0, 0},
                                                  .q = x,
                                                  .weight = conv_weight,
                                                  .silu = true,
                                                  .out_q = convolved,
                                                  .strides = {width},
                                                  .offsets = starts,
                                                  .state_out = conv_pool,
                                                  .state = conv_format,
                                                  .slots = own_slots}));
    check(kernels::gated_delta_forward<bfloat16>(
        Machine::executor(),
        {.layer = {.shape = shape(sequences, tokens),
                   .q = convolved,
                   .k = convolved + 2048,
                   .v = convolved + 4096,
                   .strides = {channels, channels, channels},
                   .a = x + channels + values,
                   .b = x + channels + values + heads,
                   .a_stride = width,
                   .b_stride = width,
                   .a_log = parameters,
                   .dt_bias = parameters + heads,
                   .norm = {.z = x + channels, .z_stride = width, .weight = parameters + 2 * heads},
                   .state_format = {.slots = pool_slots},
                   .offsets = starts},
         .out = machine.upload(rows(static_cast<std::size_t>(tokens) * values)),
         .state_out = pool,
         .slots = own_slots}));
  }

  kernels::gated_delta_args<bfloat16> step(const bfloat16* x, int tokens, const counts& slots) const {
    return {.shape = shape(static_cast<int>(slots.size()), tokens),
            .q = x,
            .k = x + 2048,
            .v = x + 4096,
            .strides = {width, width, width},
            .a = x + channels + values,
            .b = x + channels + values + heads,
            .a_stride = width,
            .b_stride = width,
            .a_log = parameters,
            .dt_bias = parameters + heads,
            .conv = {.weight = conv_weight, .history = history, .state = conv_pool, .format = conv_format},
            .norm = {.z = x + channels, .z_stride = width, .weight = parameters + 2 * heads},
            .state = pool,
            .state_format = {.slots = pool_slots},
            .out = machine.upload(rows(slots.size() * tokens * values)),
            .slots = machine.upload(slots),
            .drafts = {.records = records, .most = drafts}};
  }
};

template <class Machine>
void serve_whole_layer(Machine& machine) {
  const whole_layer<Machine> layer = {machine};
  const counts offsets = {0, 67, 69, 80}, slots = {4, 0, 2}, checking_slots = {1, 3, 5};
  const rows prompts = random_rows(offsets.back(), width);
  layer.prefill(prompts, offsets, slots);

  bfloat16* x = machine.upload(rows(sequences * step_tokens * width));
  std::int32_t* accepted = machine.upload(counts(sequences, 0));
  auto decode = layer.step(x, step_tokens, slots);
  decode.draft_tokens = machine.upload(counts(sequences, drafts));
  decode.accepted_tokens = accepted;
  const auto step = Machine::capture([&] { check(kernels::gated_delta_step(Machine::executor(), decode)); });
  std::vector<rows> inputs(sequences);
  std::vector<rows> outputs(sequences);
  for (const counts& verdict : {counts{2, 0, 1}, counts{0, 1, 2}, counts{1, 2, 0}}) {
    const rows tokens = random_rows(sequences * step_tokens, width);
    machine.write(x, tokens);
    step();
    const rows result = machine.download(decode.out, sequences * step_tokens * values);
    machine.write(accepted, verdict);
    for (int s = 0; s < sequences; ++s) {
      append(inputs[s], tokens, s * step_tokens, 1 + verdict[s], width);
      append(outputs[s], result, s * step_tokens, 1 + verdict[s], values);
    }
  }

  layer.prefill(prompts, offsets, checking_slots);
  for (int s = 0; s < sequences; ++s) {
    const auto tokens = static_cast<int>(inputs[s].size() / width);
    const auto whole = layer.step(machine.upload(inputs[s]), tokens, {checking_slots[s]});
    check(kernels::gated_delta_step(Machine::executor(), whole));
    require_same_bits(outputs[s], machine.download(whole.out, outputs[s].size()));
    std::printf("whole layer, sequence %d: %d tokens after the prompt have the bits of a single pass\n", s, tokens);
  }
}

}  // namespace

int main() {
  return example::run_example([](auto&& machine) {
    serve_convolution(machine);
    serve_whole_layer(machine);
  });
}
