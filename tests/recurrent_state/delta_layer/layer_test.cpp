#include <cmath>
#include <limits>
#include <string>
#include <tuple>

#include <kernels/recurrent_state/detail/delta_layer/tuning.hpp>
#include <recurrent_state/delta_layer/layer.hpp>
#include <support/known_devices.hpp>

namespace kernels::support {

TEST_CASE("random prompts and their gradients match the reference", "[recurrent_state][delta_layer]") {
  require_gpu();
  check_random_prompts<bfloat16>(24);
  check_random_prompts<float16, float16>(14);
  check_random_prompts<float>(10);
  check_random_prompts<double>(5);
}

TEST_CASE("enough sequences to give a block two consumers match the reference", "[recurrent_state][delta_layer]") {
  require_gpu();
  random_source random(1);
  for (const int values : {128, 136}) {
    auto host = usual_prompt<bfloat16>(random, 60, 1, 1, 128);
    host.inputs.shape.value_size = values;
    host.inputs.offsets = {0};
    for (int s = 0; s < 60; ++s)
      host.inputs.offsets.push_back(host.inputs.offsets.back() + (s % 30 == 7 ? 450 : s % 9));
    host.inputs.shape.tokens = host.inputs.offsets.back();
    host.randomise(random, 60);
    check_results(host.both<compiled_gpu>(), host.both<cpu_reference>(), delta_error<bfloat16>);
  }
}

TEMPLATE_TEST_CASE("hard prompts match the reference, with the same bits on every run",
                   "[recurrent_state][delta_layer]", bfloat16, float16, float) {
  require_gpu();
  random_source random(2);
  auto plain = usual_prompt<TestType>(random, 1, 1500, 1, 64);
  plain.log_decays.assign(2 * plain.tokens(), 0);
  const auto check = [](const char* name, const auto& host, double allowance = 1) {
    CAPTURE(name);
    const delta_results found = host.template both<compiled_gpu>();
    check_results(found, host.template both<cpu_reference>(), allowance * delta_error<TestType>);
    CHECK((found == host.template both<compiled_gpu>()));
  };
  check("no decay", plain);

  // Each token undoes most of the last one, so the results are differences of larger values.
  auto host = plain;
  host.edit(64, 64, [](auto, auto column, double k) { return std::cos(column) + 0.05 * k; });
  check("nearly equal keys", host, 4);

  host = plain;
  for (float& value : host.log_decays) {
    if (random.chance(0.03)) value = random.one_of({-30.0F, -1e4F, -std::numeric_limits<float>::infinity()});
  }
  check("gates that reset", host);

  host = plain;
  host.log_decays.assign(host.log_decays.size(), -4);
  check("a strong decay", host, sizeof(TestType) == 4 ? 4 : 1);

  host = plain;
  host.edit(0, 128, [](auto token, auto, double x) { return x * (token % 7 == 0 ? 0 : token % 7 == 1 ? 3e3 : 1); });
  host.edit(128, 128, [](auto, auto, double v) { return 100 * v; });
  for (auto& value : host.d_out) value = round_to<TestType>(to_compute(value) / 512);
  for (auto& value : host.d_state) value /= 4096;
  check("keys of no length and of a great one", host);
}

TEMPLATE_TEST_CASE("a step continues from a prompt's state", "[recurrent_state][delta_layer]", cpu_reference,
                   compiled_gpu) {
  require_executor<TestType>();
  random_source random(3);
  for (const auto layout : {delta_state_layout::values_first, delta_state_layout::keys_first}) {
    auto prompt = usual_prompt<float>(random, 1, 80, 2, 24);
    prompt.inputs.format.layout = layout;
    prompt.inputs.has_norm = true;
    auto stepped = prompt.inputs;
    const std::vector<double> expected = step<cpu_reference>(stepped);

    auto rest = prompt.inputs;
    prompt.inputs.shape.tokens = 77;
    prompt.inputs.tokens.resize(77 * rest.row());
    delta_results found = prompt.template forward<TestType>();
    rest.shape.tokens = 3;
    rest.tokens.erase(rest.tokens.begin(), rest.tokens.begin() + 77 * rest.row());
    rest.state = elements<float>(found["state"]);
    for (const double value : step<TestType>(rest)) found["out"].push_back(value);
    require_close(found["out"], expected, 1e-4, 1e-4);
    require_close(doubles(rest.state), doubles(stepped.state), 1e-5, 1e-5);
  }
}

TEST_CASE("the reference's gradients are the slopes of its results", "[recurrent_state][delta_layer]") {
  random_source random(4);
  for (int trial = 0; trial < 6; ++trial) {
    // More tokens than the reference holds states for.
    auto host = usual_prompt<double>(random, 2, trial == 0 ? 140 : 6, 1, 3);
    auto& in = host.inputs;
    in.has_norm = trial % 2 == 0;
    in.gate = static_cast<delta_gate>(trial / 2 % 2);
    in.has_state = {1, 0};
    host.beta = static_cast<delta_beta>(trial % 3);
    host.normalise = trial < 4;
    if (trial == 3) host.log_decays.assign(2 * host.tokens(), -0.25F);
    const auto loss = [&] {
      const delta_results found = host.forward<cpu_reference>();
      return std::inner_product(host.d_out.begin(), host.d_out.end(), found.at("out").begin(), 0.0) +
             std::inner_product(host.d_state.begin(), host.d_state.end(), found.at("state").begin(), 0.0);
    };
    const delta_results gradients = host.backward<cpu_reference>();
    const auto check = [&](const std::string& name, auto place) {
      const std::vector<double>& all = gradients.at(name);
      for (int pick = 0; pick < 4 && !all.empty(); ++pick) {
        const int i = random.between(0, static_cast<int>(all.size()) - 1);
        auto& value = place(i);
        const auto middle = value, above = value + 0x1p-16F, below = value - 0x1p-16F;
        value = above;
        const double higher = loss();
        value = below;
        const double slope = (higher - loss()) / (above - below);
        value = middle;
        CAPTURE(trial, name, i);
        require_close({all[i]}, {slope}, 1e-5, 1e-6);
      }
    };
    const auto columns = [&](int first, int count) {
      return [&in, first, count](int i) -> double& { return in.tokens[i / count * in.row() + first + i % count]; };
    };
    const auto of = [](auto& array) { return [&array](int i) -> auto& { return array[i]; }; };
    check("d_q", columns(0, 3));
    check("d_k", columns(3, 3));
    check("d_v", columns(6, 6));
    check("d_z", columns(12, 6));
    host.log_decays.empty() ? check("d_a", columns(18, 2)) : check("d_a", of(host.log_decays));
    check("d_b", columns(20, 2));
    check("d_a_log", of(in.a_log));
    check("d_dt_bias", of(in.dt_bias));
    check("d_norm_weight", of(in.norm_weight));
    check("d_state", of(in.state));
  }
}

TEMPLATE_TEST_CASE("two prompts with one slot get NaN", "[recurrent_state][delta_layer]", cpu_reference, compiled_gpu) {
  require_executor<TestType>();
  random_source random(5);
  auto host = usual_prompt<bfloat16>(random, 3, 20, 1, 8);
  host.inputs.slots = {0, 2, 0};
  const delta_results found = host.template forward<TestType>();
  const auto is_nan = [&](const char* name, std::size_t third) {
    return std::isnan(found.at(name)[found.at(name).size() / 3 * third]);
  };
  CHECK((is_nan("out", 0) && !is_nan("out", 1) && is_nan("out", 2)));
  CHECK((is_nan("state", 0) && !is_nan("state", 1) && !is_nan("state", 2)));
}

TEMPLATE_TEST_CASE("both passes of the delta rule name a bad argument and write nothing",
                   "[recurrent_state][delta_layer]", cpu_reference, compiled_gpu) {
  require_executor<TestType>();
  random_source random(6);
  const auto host = usual_prompt<float>(random, 2, 5, 2, 8);
  const auto of_layer = [](auto& on, const auto& good) {
    const auto refuses = on.refusals_of(good);
    refuses("shape.value_heads", [](auto& args) { args.layer.shape.value_heads = 3; });
    refuses("shape.key_size", [](auto& args) { args.layer.shape.key_size = 257; });
    refuses("a_log", [](auto& args) { args.layer.a_log = {}; });
    refuses("a_log", [](auto& args) { args.layer.a_is_log_decay = true; });
    refuses("b", [](auto& args) { args.layer.b = {}; });
    refuses("b_stride", [](auto& args) { args.layer.b_stride = 3; });
    refuses("scale", [](auto& args) { args.layer.scale = std::nan(""); });
    refuses("beta", [](auto& args) { args.layer.beta = static_cast<delta_beta>(3); });
    refuses("state_format.pitch", [](auto& args) { args.layer.state_format.pitch = 255; });
    return refuses;
  };
  host.template forward<TestType>([&](auto& on, const auto& good) {
    const auto refuses = of_layer(on, good);
    refuses("out", [](auto& args) { args.out = nullptr; });
    refuses("state_out", [](auto& args) { ++args.state_out; });
    on.run(good);
  });
  host.template backward<TestType>([&](auto& on, const auto& good) {
    const auto refuses = of_layer(on, good);
    refuses("d_k", [](auto& args) { args.d_k = args.d_q; });
    refuses("d_a", [](auto& args) { args.d_a = {}; });
    refuses("d_z", [](auto& args) { args.d_z = args.d_v + 32; });
    refuses("d_dt_bias", [](auto& args) { args.layer.dt_bias = {}; });
    refuses("shape.tokens", [](auto& args) {
      args.layer.shape.tokens = INT32_MAX;
      args.layer.shape.value_heads = 1 << 20;
    });
    if (is_gpu<TestType>) on.refuses(TestType{}, good, "workspace", errc::workspace_too_small);
  });
}

TEST_CASE("prompts of 16 bits take the tensor cores, unless they are very short", "[recurrent_state][delta_layer]") {
  require_gpu();
  random_source random(7);
  const auto launches = [](const std::string& name) {
    return [name](auto& on, const auto& args) { on.check_launches(args, name); };
  };
  const auto usual = usual_prompt<bfloat16>(random, 1, 5, 1, 128);
  usual.forward<compiled_gpu>(launches("chunk_scan_kernel<bfloat16, 2"));
  usual.backward<compiled_gpu>(launches("chunk_gradient_kernel<bfloat16, 2"));
  usual_prompt<float16>(random, 1, 70, 1, 48).backward<compiled_gpu>(launches("chunk_scan_kernel<float16, 1"));
  usual_prompt<bfloat16>(random, 3, 1, 1, 128).forward<compiled_gpu>(launches("token_forward_kernel<bfloat16, 128"));
  usual_prompt<float>(random, 1, 70, 1, 48).backward<compiled_gpu>(launches("key_lines_kernel<float, 64"));
}

TEST_CASE("the backward pass's workspace also serves fewer tokens", "[recurrent_state][delta_layer]") {
  require_gpu();
  const std::int32_t unread = 0;
  for (const std::int32_t* offsets : {&unread, static_cast<const std::int32_t*>(nullptr)}) {
    std::size_t before = 0;
    for (int tokens = 1; tokens < 200; ++tokens) {
      const gated_delta_shape shape = {
          .sequences = 3, .tokens = tokens, .key_heads = 2, .value_heads = 4, .key_size = 128, .value_size = 128};
      const std::size_t bytes = workspace_bytes(
          compiled_gpu{}, gated_delta_backward_args<bfloat16>{.layer = {.shape = shape, .offsets = offsets}});
      REQUIRE(bytes >= std::max<std::size_t>(before, 1));
      before = bytes;
    }
  }
}

TEST_CASE("a scan's block fits every known device", "[recurrent_state][delta_layer]") {
  using namespace detail::recurrent_state;
  const auto choose = [](int sequences, int size, delta_pass pass, const detail::device_traits& device) {
    return delta_choice(
        {.sequences = sequences, .key_heads = 16, .value_heads = 32, .key_size = size, .value_size = size}, 2048, true,
        pass, device);
  };
  for (const auto& device : known_devices) {
    for (const auto& [sequences, size] : {std::tuple{1, 64}, {1, 128}, {8, 128}, {8, 256}}) {
      const delta_choice chosen = choose(sequences, size, delta_pass::backward, device);
      CAPTURE(device.capability, sequences, size);
      REQUIRE(chosen.uses_chunks == (device.capability >= 80 && (size <= 128 || device.shared_bytes > 99 * kib)));
      if (!chosen.uses_chunks) continue;
      CHECK(scan_notes_bytes + chosen.scan.stages * chosen.scan.stage_bytes(chosen.panels) <= device.shared_bytes);
      CHECK((chosen.scan.producers >= 1 && chosen.scan.producers <= chosen.scan.stages));
    }
  }
  CHECK(choose(1, 128, delta_pass::forward, h100).scan.producers == 2);
  CHECK(choose(4, 128, delta_pass::forward, h100).scan.consumers == 2);
}

}  // namespace kernels::support
