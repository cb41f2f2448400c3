// The convolution's epilogue in training.
#include <sparse_conv/forward/layer.hpp>

namespace kernels::support {
namespace {

struct epilogue_gradients {
  std::vector<double> output, d_sum, d_residual;
};

template <class Executor, class T>
epilogue_gradients through_epilogue(const layer<T>& host, const std::vector<T>& d_output, bool keeps_argument) {
  loaded_layer<Executor, T> loaded(host);
  auto& on = loaded.on;
  const std::int64_t channels = host.out_channels, stride = channels + host.padding;
  if (keeps_argument) loaded.args.pre_activation = on.template output<T>(std::ssize(d_output));
  const auto output = loaded.run();
  const auto d_sum = on.input(padded(d_output, channels, host.padding), host.misalign);
  const auto d_residual = on.template output<T>(std::ssize(d_output));
  on.run(sparse_conv_epilogue_backward_args<T>{.rows = host.out_rows(),
                                               .channels = channels,
                                               .d_output = d_sum,
                                               .output = keeps_argument ? nullptr : loaded.args.output,
                                               .pre_activation = loaded.args.pre_activation,
                                               .scale = loaded.args.scale,
                                               .activation = host.activation,
                                               .leaky_slope = loaded.args.leaky_slope,
                                               .d_sum = d_sum,
                                               .d_residual = d_residual,
                                               .d_output_stride = stride,
                                               .output_stride = stride,
                                               .d_sum_stride = stride});
  return {doubles(output), doubles(unpadded(d_sum.read(), channels, host.padding)), doubles(d_residual.read())};
}

}  // namespace

// Each output depends on one element of the residual and of the bias, so one step in all of them gives every
// derivative.
TEMPLATE_TEST_CASE("the epilogue's gradient matches finite differences", "[sparse_conv][epilogue]", cpu_reference,
                   compiled_gpu) {
  require_executor<TestType>();
  random_source random(1);
  for (int kind = 0; kind <= 4; ++kind) {
    CAPTURE(kind);
    auto host = random_layer<double>(random, shell(4), 3, 5);
    add_epilogue(random, host, static_cast<activation>(kind));
    const auto d_output = random.normal<double>(std::ssize(host.residual));
    const auto differences = [&](std::vector<double> layer<double>::* moved) {
      const auto output_at = [&](double step) {
        layer<double> other = host;
        for (double& value : other.*moved) value += step;
        return output_of<cpu_reference>(other);
      };
      std::vector<double> slopes = output_at(1e-6);
      const std::vector<double> below = output_at(-1e-6);
      for (std::size_t i = 0; i < slopes.size(); ++i) slopes[i] = (slopes[i] - below[i]) / 2e-6 * d_output[i];
      return slopes;
    };
    for (const bool keeps : {true, needs_pre_activation(host.activation, 0.25)}) {
      const epilogue_gradients found = through_epilogue<TestType>(host, d_output, keeps);
      require_matches<double>(found.output, output_of<cpu_reference>(host));
      require_close(found.d_sum, differences(&layer<double>::bias), 0, 1e-8);
      require_close(found.d_residual, differences(&layer<double>::residual), 0, 1e-8);
    }
  }
}

TEMPLATE_TEST_CASE("the epilogue's gradient matches the reference", "[sparse_conv][epilogue]", float16, bfloat16,
                   float) {
  require_gpu();
  random_source random(2);
  for (int trial = 0; trial < 10; ++trial) {
    auto host = random_layer<TestType>(random, shell(6), 8, random.one_of({8, 13, 72}));
    if (trial % 3 == 0) {
      host = random_layer<TestType>(random, shell(6), 24, 24);
      host.groups = random.one_of({3, 24});
    }
    add_epilogue(random, host, static_cast<activation>(trial % 5));
    host.padding = host.misalign = trial / 5;
    const auto d_output = random.normal<TestType>(std::ssize(host.residual));
    const bool keeps = needs_pre_activation(host.activation, 0.25);
    const epilogue_gradients found = through_epilogue<compiled_gpu>(host, d_output, keeps);
    const epilogue_gradients expected = through_epilogue<cpu_reference>(host, d_output, keeps);
    // The two may round the kept argument to neighbouring values.
    for (const auto part : {&epilogue_gradients::output, &epilogue_gradients::d_sum, &epilogue_gradients::d_residual})
      require_close(found.*part, expected.*part, 2 * epsilon<TestType>, epsilon<TestType> + 2e-5);
  }
}

TEMPLATE_TEST_CASE("the epilogue's gradient names a bad argument and writes nothing", "[sparse_conv][epilogue]",
                   cpu_reference, compiled_gpu) {
  harness<TestType> on;
  const auto values = on.input(std::vector<float>(4));
  const auto refuses = on.refusals_of(sparse_conv_epilogue_backward_args<float>{.rows = 2,
                                                                                .channels = 2,
                                                                                .d_output = values,
                                                                                .output = values,
                                                                                .activation = activation::leaky_relu,
                                                                                .d_sum = on.template output<float>(4)});
  refuses("output", [](auto& args) { args.output = nullptr; });
  refuses("pre_activation", [](auto& args) { args.activation = activation::silu; });
  refuses("pre_activation", [](auto& args) { args.leaky_slope = -1; });
  refuses("d_sum", [](auto& args) { args.d_sum = nullptr; });
  refuses("d_residual", [](auto& args) { args.d_residual = args.d_sum; });
}

}  // namespace kernels::support
