// The operators of the gated delta rule over whole sequences.
#include "../core/autograd.hpp"
#include "delta_tensors.hpp"
#include "token_parts.hpp"

namespace kernels_torch {

/// The arguments with which all three operators start. `tokens` are q, k, v, a and b. Without a_log, a is the log
/// decay. `modes` are a delta_beta, whether to normalise, and whether the norm's gate is a sigmoid.
struct delta_inputs {
  tensors tokens;
  optional_tensor a_log, dt_bias, z, norm_weight, offsets, has_initial_state;
  std::optional<double> scale;
  double eps;
  std::vector<std::int64_t> modes;

  auto fields() {
    return std::tie(tokens, a_log, dt_bias, z, norm_weight, offsets, has_initial_state, scale, eps, modes);
  }

  /// Calls an operator with these, and then its own.
  template <class Operator, class... Own>
  auto call(const Operator& handle, const Own&... own) const {
    return handle.call(tokens, a_log, dt_bias, z, norm_weight, offsets, has_initial_state, scale, eps, modes, own...);
  }

  /// In the order of their gradients.
  [[nodiscard]] tensors differentiable(const optional_tensor& state) const {
    return followed_by(tokens,
                       {or_absent(a_log), or_absent(dt_bias), or_absent(z), or_absent(norm_weight), or_absent(state)});
  }
};

struct delta_call {
  const delta_inputs& in;
  operation op;
  delta_tokens tokens;
  sequence_batch batch;

  delta_call(const char* name, const delta_inputs& given)
      : in(given),
        op(name, in.tokens.at(0)),
        tokens(op, in.tokens.at(0), in.tokens.at(2)),
        batch(op, "q", tokens.rows, in.offsets, in.has_initial_state) {}

  /// A number for each token and value head, of type T or float.
  template <class T, class Stride>
  float_or<T> gates(const char* name, const at::Tensor& tensor, Stride& stride) const {
    const auto as = [&]<class U>() {
      const auto rows = tokens.of<U>(name, tensor, {tokens.heads});
      stride = rows.stride;
      return float_or<T>(rows.data);
    };
    using floats = std::conditional_t<std::is_const_v<T>, const float, float>;
    return tensor.scalar_type() == at::kFloat ? as.template operator()<floats>() : as.template operator()<T>();
  }

  template <class T, class State>
  [[nodiscard]] kernels::gated_delta_layer<T, State> layer() const {
    kernels::gated_delta_layer<T, State> layer = {
        .a_log = parameter<const T>(op, "a_log", or_absent(in.a_log), {tokens.heads}),
        .dt_bias = parameter<const T>(op, "dt_bias", or_absent(in.dt_bias), {tokens.heads}),
        .a_is_log_decay = !in.a_log.has_value(),
        .beta = static_cast<kernels::delta_beta>(in.modes.at(0)),
        .normalise = in.modes.at(1) != 0,
        .scale = in.scale};
    tokens.describe<T>(layer, in.tokens[0], in.tokens[1], in.tokens[2], in.z, in.norm_weight, in.eps,
                       in.modes.at(2) != 0);
    layer.a = gates<const T>("a", in.tokens.at(3), layer.a_stride);
    layer.b = gates<const T>("b", in.tokens.at(4), layer.b_stride);
    batch.describe(op, layer);
    return layer;
  }

  [[nodiscard]] std::vector<std::int64_t> state_sizes(bool keys_first) const {
    return {batch.count, tokens.heads, keys_first ? tokens.keys : tokens.values,
            keys_first ? tokens.values : tokens.keys};
  }

  /// Of the given state's type, or else of the one that sums are in.
  [[nodiscard]] at::Tensor new_state(const optional_tensor& state, bool keys_first, bool wanted = true) const {
    const at::Tensor& q = in.tokens[0];
    const at::ScalarType type = state ? state->scalar_type() : c10::promoteTypes(q.scalar_type(), at::kFloat);
    return allocate(wanted ? state_sizes(keys_first) : std::vector<std::int64_t>{0}, q.options().dtype(type));
  }

  /// The layer, with a state that has a slot for each sequence.
  template <class T, class State>
  [[nodiscard]] kernels::gated_delta_layer<T, State> layer(const optional_tensor& state, bool keys_first) const {
    auto all = layer<T, State>();
    all.state_in = op.packed<const State>("state", or_absent(state), state_sizes(keys_first));
    if (keys_first) all.state_format.layout = kernels::delta_state_layout::keys_first;
    return all;
  }
};

#define DELTA_PARAMETERS                                                                                            \
  at::TensorList tokens, const optional_tensor &a_log, const optional_tensor &dt_bias, const optional_tensor &z,    \
      const optional_tensor &norm_weight, const optional_tensor &offsets, const optional_tensor &has_initial_state, \
      std::optional<double> scale, double eps, at::IntArrayRef modes
#define DELTA_INPUTS \
  delta_inputs { tokens.vec(), a_log, dt_bias, z, norm_weight, offsets, has_initial_state, scale, eps, modes.vec() }

/// The outputs, and with `final_state` that.
static tensors gated_delta(DELTA_PARAMETERS, const optional_tensor& state, bool keys_first, bool final_state) {
  const delta_inputs in = DELTA_INPUTS;
  const delta_call call("gated_delta", in);
  const at::Tensor out = empty_as(tokens[0], tokens[2].sizes()), last = call.new_state(state, keys_first, final_state);
  call.op.with_types("q", tokens[0], last, [&]<class T, class State>() {
    call.op.run(kernels::gated_delta_forward_args<T, State>{
        .layer = call.layer<T, State>(state, keys_first),
        .out = call.tokens.of_values<T>("out", out).data,
        .state_out = final_state ? call.op.packed<State>("state", last, last.sizes()) : nullptr});
  });
  return final_state ? tensors{out, last} : tensors{out};
}

static void gated_delta_prefill(DELTA_PARAMETERS, const at::Tensor& state, const optional_tensor& slots,
                                const at::Tensor& out) {
  const delta_inputs in = DELTA_INPUTS;
  const delta_call call("gated_delta_prefill", in);
  call.op.require_dims("state", state, 4);
  call.op.with_types("q", tokens[0], state, [&]<class T, class State>() {
    const auto out_rows = call.tokens.of_values<T>("out", out);
    kernels::gated_delta_forward_args<T, State> args = {
        .layer = call.layer<T, State>(),
        .out = out_rows.data,
        .out_stride = out_rows.stride,
        .slots = call.op.indices("slots", or_absent(slots), {call.batch.count}),
        .mark_slot_conflicts = true};
    std::tie(args.state_out, args.layer.state_format) =
        call.tokens.pool<State>(state, slots.has_value() ? state.size(0) : call.batch.count);
    args.layer.state_in = args.state_out;
    call.op.run(args);
  });
}

/// A gradient for each differentiable input that is present.
static tensors gated_delta_backward(DELTA_PARAMETERS, const optional_tensor& state, bool keys_first,
                                    const at::Tensor& d_out, const optional_tensor& d_state_out) {
  const delta_inputs in = DELTA_INPUTS;
  const delta_call call("gated_delta_backward", in);
  const operation& op = call.op;
  const delta_tokens& sizes = call.tokens;
  tensors d = in.differentiable(state);
  for (at::Tensor& input : d) input = input.defined() ? empty_as(input, input.sizes()) : input;
  const auto& [d_q, d_k, d_v, d_a, d_b, d_a_log, d_dt_bias, d_z, d_norm_weight, d_state] =
      std::tie(d[0], d[1], d[2], d[3], d[4], d[5], d[6], d[7], d[8], d[9]);
  op.with_types("q", tokens[0], call.new_state(state, keys_first, false), [&]<class T, class State>() {
    const auto d_out_rows = sizes.of_values<const T>("d_out", d_out);
    kernels::gated_delta_backward_args<T, State> args = {
        .layer = call.layer<T, State>(state, keys_first),
        .d_out = d_out_rows.data,
        .d_out_stride = d_out_rows.stride,
        .d_state_out = op.packed<const State>("d_state_out", or_absent(d_state_out), call.state_sizes(keys_first)),
        .d_q = sizes.of_keys<T>("d_q", d_q).data,
        .d_k = sizes.of_keys<T>("d_k", d_k).data,
        .d_v = sizes.of_values<T>("d_v", d_v).data,
        .d_a_log = parameter<T>(op, "d_a_log", d_a_log, {sizes.heads}),
        .d_dt_bias = parameter<T>(op, "d_dt_bias", d_dt_bias, {sizes.heads}),
        .d_z = sizes.of_values<T>("d_z", d_z).data,
        .d_norm_weight = parameter<T>(op, "d_norm_weight", d_norm_weight, {sizes.values}),
        .d_state_in = op.packed<State>("d_state", d_state, call.state_sizes(keys_first))};
    args.d_a = call.gates<T>("d_a", d_a, args.d_a_stride);
    args.d_b = call.gates<T>("d_b", d_b, args.d_b_stride);
    op.run(args);
  });
  return present(d);
}

struct gated_delta_state {
  delta_inputs inputs;
  optional_tensor state;
  bool keys_first;

  auto fields() { return std::tie(inputs, state, keys_first); }

  [[nodiscard]] tensors gradients(const backward_inputs& in) const {
    static const auto backward = find_operator<decltype(gated_delta_backward)>("gated_delta_backward");
    const at::Tensor d_out = in.d_results[0].defined() ? in.d_results[0] : at::zeros_like(inputs.tokens[2]);
    const optional_tensor d_last = in.d_results.size() > 1 ? if_present(in.d_results[1]) : std::nullopt;
    std::vector<bool> wanted;
    const tensors all = inputs.differentiable(state);
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (all[i].defined()) wanted.push_back(in.wanted[i]);
    }
    return only_wanted(inputs.call(backward, state, keys_first, d_out, d_last), wanted);
  }
};

static tensors gated_delta_with_gradient(DELTA_PARAMETERS, const optional_tensor& state, bool keys_first,
                                         bool final_state) {
  static const auto forward = find_operator<decltype(gated_delta)>("gated_delta");
  const delta_inputs in = DELTA_INPUTS;
  const tensors inputs = in.differentiable(state);
  tensors results = untracked("gated_delta", inputs, [&] { return in.call(forward, state, keys_first, final_state); });
  lead_to("gated_delta", inputs, gated_delta_state{in, state, keys_first}, results);
  return results;
}

TORCH_LIBRARY_FRAGMENT(kernels_torch, library) {
  const std::string common =
      "(Tensor[] tokens, Tensor? a_log, Tensor? dt_bias, Tensor? z, Tensor? norm_weight, Tensor? offsets, "
      "Tensor? has_initial_state, float? scale, float eps, int[] modes, ";
  define(library, "gated_delta", (common + "Tensor? state, bool keys_first, bool final_state) -> Tensor[]").c_str(),
         gated_delta, gated_delta_with_gradient);
  define(library, "gated_delta_prefill", (common + "Tensor(a!) state, Tensor? slots, Tensor(b!) out) -> ()").c_str(),
         gated_delta_prefill, in_place());
  define(library, "gated_delta_backward",
         (common + "Tensor? state, bool keys_first, Tensor d_out, Tensor? d_state_out) -> Tensor[]").c_str(),
         gated_delta_backward);
}

}  // namespace kernels_torch
