#include <limits>

#include <adam/tensor.hpp>

namespace kernels::support {

TEMPLATE_TEST_CASE("adam_step names a bad argument and writes nothing", "[adam]", cpu_reference, compiled_gpu) {
  static constexpr double nan = std::numeric_limits<double>::quiet_NaN();
  harness<TestType> on;
  random_source random(1);
  const loaded_tensor loaded(on, tensor<float>::random(random, 12));
  const auto spare = on.template output<float>(12);
  const auto refuses = [&](const char* argument, auto spoil) {
    auto args = loaded.args;
    spoil(args);
    on.refuses(args, argument);
  };
  refuses("count", [](auto& args) { args.count = integer(); });
  refuses("count", [](auto& args) { args.count = SIZE_MAX; });
  refuses("step", [](auto& args) { args.step = 0; });
  refuses("step", [](auto& args) { args.step = integer(); });
  refuses("options.lr", [](auto& args) { args.options.lr = nan; });
  refuses("options.lr", [](auto& args) { args.options.lr = -1; });
  refuses("options.beta1", [](auto& args) { args.options.beta1 = 1; });
  refuses("options.beta2", [](auto& args) { args.options.beta2 = nan; });
  refuses("options.eps", [](auto& args) { args.options.eps = -1e-8; });
  refuses("options.weight_decay",
          [](auto& args) { args.options.weight_decay = std::numeric_limits<double>::infinity(); });
  refuses("options.form", [](auto& args) { args.options.form = detail::bit_cast<adam_form>(3); });
  refuses("options.decay", [](auto& args) { args.options.decay = detail::bit_cast<adam_decay>(2); });
  refuses("options.grad_scale", [](auto& args) { args.options.grad_scale = nan; });
  refuses("row_width", [](auto& args) { args.row_width = 0; });
  refuses("row_width", [](auto& args) { args.row_width = 5; });
  refuses("param", [](auto& args) { args.param = nullptr; });
  refuses("grad", [](auto& args) { args.grad = nullptr; });
  refuses("exp_avg", [](auto& args) { args.exp_avg = nullptr; });
  refuses("param", [](auto& args) { args.grad = args.param; });
  refuses("exp_avg_sq", [](auto& args) { args.exp_avg_sq = args.exp_avg + 11; });
  refuses("param", [](auto& args) { args.scalars.lr = args.param + 3; });
  refuses("max_exp_avg_sq", [](auto& args) { args.options.amsgrad = true; });
  refuses("max_exp_avg_sq", [&](auto& args) { args.max_exp_avg_sq = spare; });
  refuses("master", [&](auto& args) { args.master = spare; });
  refuses("rounding.stochastic", [](auto& args) { args.rounding.stochastic = true; });
  refuses("grad", [](auto& args) {
    args.lr_scale = args.grad;
    args.zero_grad = true;
  });

  on.refuses(loaded_tensor(on, tensor<float16, float16, float16>::random(random, 4)).args, "exp_avg");
  on.refuses(loaded_tensor(on, tensor<bfloat16>::random(random, 4, {.step = 1, .rounding = {.stochastic = true}})).args,
             "rounding.tensor_id");
  on.refuses(adam_advance_args{.rows = 2}, "steps");

  const auto moments = on.template output<std::int16_t>(12);
  const auto correction = on.template output<std::int8_t>(12);
  const auto refuses_compact = [&](const char* argument, const adam_options& options) {
    on.refuses(
        adam_args<float>{
            .count = 12, .param = spare, .grad = loaded.grad, .step = 1, .options = options, .moments = moments},
        argument);
  };
  refuses_compact("moments", {.amsgrad = true});
  refuses_compact("options.beta1", {.beta1 = 0.995});
  refuses_compact("options.beta2", {.beta2 = 0.99999});
  refuses("moments", [&](auto& args) { args.moments = moments; });
  refuses("correction", [&](auto& args) { args.correction = correction; });
  on.refuses(adam_args<double>{.count = 12, .step = 1, .moments = moments}, "moments");
  on.refuses(adam_args<bfloat16>{.count = 12, .step = 1, .master = spare, .correction = correction}, "correction");
  on.refuses(adam_convert_args{.count = 12, .exp_avg = spare, .moments = moments}, "exp_avg_sq");
  on.refuses(adam_convert_args{.count = 12, .master = spare, .correction = correction}, "param");

  auto args = loaded.args;
  args.options.beta1 = -0.5;
  CHECK(kernels::run(on.executor(args), args).message() == std::string("adam_step: options.beta1 must be in [0, 1)"));
  on.run(adam_args<float>{.count = 0, .step = 1});
}

}  // namespace kernels::support
