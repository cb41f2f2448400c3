// Serves a Qwen3.5 layer for three sequences, from pools of states. First its convolution alone: one ragged prefill,
// then steps of speculative decoding. Then all that lies between its projections, with gated_delta_step. On a GPU the
// steps replay one CUDA graph. Either way, the kept outputs must have the bits of a single pass.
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

  constexpr int step_tokens = 1 + drafts;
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

template <class Machine>
void serve_whole_layer(Machine& machine) {
  constexpr int heads = 32, size = 128, values = heads * size, steps = 4;
  constexpr int width = channels + values + 2 * heads;  // the projection gives q, k, v, z, a and b
  const auto projected = [&](int count, int tokens, const bfloat16* x) {
    return kernels::gated_delta_args<bfloat16>{.shape = {.sequences = count,
                                                         .tokens = tokens,
                                                         .key_heads = 16,
                                                         .value_heads = heads,
                                                         .key_size = size,
                                                         .value_size = size},
                                               .q = x,
                                               .k = x + 2048,
                                               .v = x + 4096,
                                               .strides = {width, width, width},
                                               .a = x + channels + values,
                                               .b = x + channels + values + heads,
                                               .a_stride = width,
                                               .b_stride = width,
                                               .norm = {.z = x + channels, .z_stride = width},
                                               .state_format = {.slots = sequences + 1},
                                               .out = machine.upload(rows(count * tokens * values))};
  };
  const bfloat16* conv_weight = machine.upload(random_rows(history + 1));
  const bfloat16* parameters = machine.upload(random_rows(1, 2 * heads + size));
  bfloat16* conv_pool = machine.upload(rows((sequences + 1) * history * channels));
  float* pool = machine.upload(std::vector<float>((sequences + 1) * values * size));
  const auto in_slots = [&](kernels::gated_delta_args<bfloat16> args, const counts& slots) {
    args.a_log = parameters;
    args.dt_bias = parameters + heads;
    args.norm.weight = parameters + 2 * heads;
    args.conv = kernels::gated_delta_conv<bfloat16>{.weight = conv_weight, .history = history, .state = conv_pool};
    args.state = pool;
    args.slots = machine.upload(slots);
    return args;
  };

  bfloat16* x = machine.upload(rows(sequences * width));
  const auto decode = in_slots(projected(sequences, 1, x), {2, 0, 1});
  const auto step = Machine::capture([&] { check(kernels::gated_delta_step(Machine::executor(), decode)); });
  rows inputs;
  rows outputs;
  for (int i = 0; i < steps; ++i) {
    const rows tokens = random_rows(sequences, width);
    machine.write(x, tokens);
    step();
    append(inputs, tokens, 0, 1, width);
    append(outputs, machine.download(decode.out, values), 0, 1, values);
  }
  const auto whole = in_slots(projected(1, steps, machine.upload(inputs)), {sequences});
  check(kernels::gated_delta_step(Machine::executor(), whole));
  require_same_bits(outputs, machine.download(whole.out, outputs.size()));
  std::printf("whole layer: %d steps have the bits of a single pass\n", steps);
}

}  // namespace

int main() {
  return example::run_example([](auto&& machine) {
    serve_convolution(machine);
    serve_whole_layer(machine);
  });
}
