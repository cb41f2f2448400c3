#include <support/compare.hpp>
#include <support/harness.hpp>

namespace kernels::support {

TEMPLATE_TEST_CASE("a BatchNorm folds to a scale and a shift", "[sparse_conv]", cpu_reference, compiled_gpu) {
  harness<TestType> on;
  const auto scale = on.template output<float>(2);
  const auto shift = on.template output<float>(2);
  fold_batch_norm_args<float16> args = {.channels = 2,
                                        .mean = on.input(elements<float16>({1, -8})),
                                        .variance = on.input(elements<float16>({3, 15})),
                                        .eps = 1,
                                        .scale = scale,
                                        .shift = shift};
  on.run(args);
  CHECK(scale.read() == std::vector<float>{0.5, 0.25});
  CHECK(shift.read() == std::vector<float>{-0.5, 2});

  args.gamma = on.input(elements<float16>({4, -1}));
  args.beta = on.input(elements<float16>({10, 20}));
  on.run(args);
  CHECK(scale.read() == std::vector<float>{2, -0.25});
  CHECK(shift.read() == std::vector<float>{8, 18});

  const auto refused = on.refusals_of(args);
  refused("eps", [](auto& spoiled) { spoiled.eps = -1; });
  refused("variance", [](auto& spoiled) { spoiled.variance = nullptr; });
}

}  // namespace kernels::support
