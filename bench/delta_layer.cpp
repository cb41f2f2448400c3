// The gated delta rule over whole sequences, with the normalising of q and k and the final state. No head decays.
#include <string>
#include <tuple>

#include <support/measure.hpp>

#include "gated_delta.hpp"

namespace kernels::support {
namespace {

constexpr std::int64_t key_heads = 16, value_heads = 32;

struct layer_case {
  std::int64_t sequences, tokens, head_size = 128;
  bool has_norm = false;
};

/// The bytes are every array of tokens, once.
template <class T>
measurement measure_layer(const layer_case& own, bool backward) {
  const std::int64_t tokens = own.sequences * own.tokens, size = own.head_size;
  const std::int64_t keys = tokens * key_heads * size, values = tokens * value_heads * size,
                     gates = tokens * value_heads;
  const auto random = [](std::int64_t count) { return random_array<compiled_gpu, T>(count); };
  const auto q = random(keys), k = random(keys + 1), v = random(values), z = random(values + 1), b = random(gates);
  const auto out = random(values + 2), weight = random(size);
  const auto log_decays = random_array<compiled_gpu, float>(gates, 1e-30);
  const auto state = random_array<compiled_gpu, float>(own.sequences * value_heads * size * size);
  gated_delta_layer<T> layer = {.shape = {.sequences = own.sequences,
                                          .tokens = own.tokens,
                                          .key_heads = key_heads,
                                          .value_heads = value_heads,
                                          .key_size = size,
                                          .value_size = size},
                                .q = q,
                                .k = k,
                                .v = v,
                                .a = log_decays.data(),
                                .b = b.data(),
                                .a_is_log_decay = true,
                                .state_format = {.layout = delta_state_layout::keys_first}};
  if (own.has_norm) layer.norm = {.z = z, .weight = weight.data()};
  const auto inputs = static_cast<double>(sizeof(T) * (2 * keys + values * (own.has_norm ? 2 : 1)));
  const auto outputs = static_cast<double>(sizeof(T) * values);
  if (!backward) {
    const gated_delta_forward_args<T> args = {.layer = layer, .out = out, .state_out = state};
    return {.seconds = seconds_per_call(true, prepare<compiled_gpu>(args)), .bytes = inputs + outputs};
  }
  const auto d_q = random(keys), d_k = random(keys), d_v = random(values), d_z = random(values), d_b = random(gates);
  const auto d_a = random_array<compiled_gpu, float>(gates), d_weight = random_array<compiled_gpu, float>(size);
  const gated_delta_backward_args<T> args = {.layer = layer,
                                             .d_out = out,
                                             .d_state_out = state,
                                             .d_q = d_q,
                                             .d_k = d_k,
                                             .d_v = d_v,
                                             .d_a = d_a.data(),
                                             .d_b = d_b.data(),
                                             .d_z = own.has_norm ? d_z.data() : nullptr,
                                             .d_norm_weight = own.has_norm ? d_weight.data() : nullptr};
  return {.seconds = seconds_per_call(true, prepare<compiled_gpu>(args)), .bytes = 2 * inputs + outputs};
}

template <class T>
void add_layer(const std::string& type, const layer_case& own) {
  const std::string name = "/" + type + "/" + std::to_string(own.sequences) + "x" + std::to_string(own.tokens) +
                           (own.head_size != 128 ? "/heads_of_" + std::to_string(own.head_size) : "") +
                           (own.has_norm ? "/norm" : "");
  add<compiled_gpu>("gated_delta_forward" + name, [=] { return measure_layer<T>(own, false); });
  add<compiled_gpu>("gated_delta_backward" + name, [=] { return measure_layer<T>(own, true); });
}

}  // namespace

void add_gated_delta_layers() {
  for (const auto& [sequences, tokens] : {std::tuple{1, 512}, {1, 8192}, {1, 32768}, {3, 1000}, {4, 2048}, {16, 512}})
    add_layer<bfloat16>("bf16", {sequences, tokens});
  for (const int size : {64, 256}) add_layer<bfloat16>("bf16", {4, 2048, size});
  add_layer<bfloat16>("bf16", {.sequences = 4, .tokens = 2048, .has_norm = true});
  add_layer<float16>("f16", {4, 2048});
  add_layer<float>("f32", {4, 2048});
}

}  // namespace kernels::support
