// The norms against values that are worked out by hand, and against finite differences.
#include <numeric>

#include <sparse_norm/norm.hpp>

namespace kernels::support {

TEMPLATE_TEST_CASE("BatchNorm gives the values that are worked out by hand", "[sparse_norm]", cpu_reference,
                   compiled_gpu) {
  require_executor<TestType>();
  // The mean is 3, the variance 4, and with eps the deviation 4.
  norm_case<float> host = {.rows = 2,
                           .input = {1, 5},
                           .residual = {-3, 10},
                           .d_output = {7, 8},
                           .gamma = {2},
                           .beta = {1},
                           .running_mean = {-1},
                           .running_variance = {4},
                           .activation = activation::relu,
                           .eps = 12};
  CHECK(results_of<TestType>(host) == norm_results{{0, 12}, {-1.5, 1.5}, {0, 8}, {4}, {8}, {0}, {5}});
  host.type = norm_type::running;
  CHECK(results_of<TestType>(host) == norm_results{{0, 14}, {0, 4}, {0, 8}, {12}, {8}, {-1}, {4}});
}

TEMPLATE_TEST_CASE("LayerNorm and RMSNorm give the values that are worked out by hand", "[sparse_norm]", cpu_reference,
                   compiled_gpu) {
  norm_case<float> host = {.type = norm_type::layer,
                           .rows = 1,
                           .channels = 2,
                           .input = {1, 7},
                           .d_output = {1, 0},
                           .gamma = {5, 10},
                           .eps = 16};
  require_same_results<float>(results_of<TestType>(host), {{-3, 6}, {0.32, -0.32}, {}, {-0.6, 0}, {1, 0}, {}, {}},
                              1e-7);
  host.type = norm_type::rms;
  host.eps = 0;
  require_same_results<float>(results_of<TestType>(host), {{1, 14}, {0.98, -0.14}, {}, {0.2, 0}, {1, 0}, {}, {}}, 1e-7);
}

TEMPLATE_TEST_CASE("a batch of one row or none has a defined result", "[sparse_norm]", cpu_reference, compiled_gpu) {
  require_executor<TestType>();
  norm_case<float> host = {.rows = 2,
                           .input = {7, 9},
                           .d_output = {3, 4},
                           .beta = {5},
                           .running_mean = {-1},
                           .running_variance = {4},
                           .count = 1};
  CHECK(results_of<TestType>(host) == norm_results{{5}, {0}, {}, {0}, {3}, {1}, {4}});
  const norm_results of_none = {{}, {}, {}, {0}, {0}, {-1}, {4}};
  host.count = 0;
  CHECK(results_of<TestType>(host) == of_none);
  CHECK(results_of<TestType>(norm_case<float>{.running_mean = {-1}, .running_variance = {4}}) == of_none);
}

TEMPLATE_TEST_CASE("cumulative running statistics are the mean of the batches'", "[sparse_norm]", cpu_reference,
                   compiled_gpu) {
  loaded_norm<TestType, float> loaded(
      {.rows = 2, .input = {1, 5}, .d_output = {0, 0}, .running_mean = {7}, .running_variance = {4}});
  const auto batches = loaded.on.input(std::vector<std::int64_t>{3});
  loaded.batch_forward.batches = batches;
  loaded.batch_forward.cumulative = true;
  const norm_results found = loaded.run();
  CHECK((found.running_mean == numbers{6} && found.running_variance == numbers{5} && batches.read()[0] == 4));
}

TEMPLATE_TEST_CASE("the norms' gradients match finite differences", "[sparse_norm]", cpu_reference, compiled_gpu) {
  require_executor<TestType>();
  random_source random(1);
  for (int trial = 0; trial < 20; ++trial) {
    CAPTURE(trial);
    auto host = random_norm<double>(random, static_cast<norm_type>(trial % 4), 4, 3);
    host.activation = static_cast<activation>(trial / 4);
    const auto differences = [&](numbers norm_case<double>::* moved) {
      numbers slopes;
      for (std::size_t i = 0; i < (host.*moved).size(); ++i) {
        const auto loss_at = [&](double step) {
          norm_case<double> other = host;
          (other.*moved)[i] += step;
          const numbers output = results_of<cpu_reference>(other).output;
          return std::inner_product(output.begin(), output.end(), host.d_output.begin(), 0.0);
        };
        slopes.push_back((loss_at(1e-6) - loss_at(-1e-6)) / 2e-6);
      }
      return slopes;
    };
    const norm_results found = results_of<TestType>(host);
    require_close(found.d_input, differences(&norm_case<double>::input), 1e-7, 1e-7);
    require_close(found.d_residual, differences(&norm_case<double>::residual), 1e-7, 1e-7);
    require_close(found.d_gamma, differences(&norm_case<double>::gamma), 1e-7, 1e-7);
    require_close(found.d_beta, differences(&norm_case<double>::beta), 1e-7, 1e-7);
  }
}

TEMPLATE_TEST_CASE("the norms name a bad argument and write nothing", "[sparse_norm]", cpu_reference, compiled_gpu) {
  random_source random(2);
  loaded_norm<TestType, float> loaded(random_norm<float>(random, norm_type::batch, 3, 2));
  auto& on = loaded.on;
  double* sums = on.template output<double>(5);
  const auto shared = [](const auto& refuses) {
    refuses("rows", [](auto& args) { args.rows = integer(); });
    refuses("channels", [](auto& args) { args.channels = -1; });
    refuses("input", [](auto& args) { args.input = nullptr; });
    refuses("input_stride", [](auto& args) { args.input_stride = 1; });
    refuses("activation", [](auto& args) { args.activation = detail::bit_cast<activation>(5); });
    return refuses;
  };
  const auto forward = shared(on.refusals_of(loaded.batch_forward));
  forward("eps", [](auto& args) { args.eps = -1; });
  forward("momentum", [](auto& args) { args.momentum = NAN; });
  forward("cumulative", [](auto& args) { args.cumulative = true; });
  forward("running_variance", [](auto& args) { args.running_variance = nullptr; });
  forward("output", [](auto& args) { args.input = args.output + 1; });
  forward("devices", [](auto& args) { args.devices = 2; });
  forward("own_sums", [&](auto& args) { args.all_sums = args.own_sums = sums; });
  const auto backward = shared(on.refusals_of(loaded.batch_backward));
  backward("saved", [](auto& args) { args.saved = nullptr; });
  backward("d_residual", [](auto& args) { args.d_residual = args.d_input; });
  backward("all_sums", [&](auto& args) {
    args.statistics = norm_statistics::running;
    args.all_sums = sums;
  });
  shared(on.refusals_of(loaded.layer_forward))("kind",
                                               [](auto& args) { args.kind = detail::bit_cast<layer_norm_kind>(2); });
  shared(on.refusals_of(loaded.layer_backward))("d_beta", [](auto& args) { args.d_beta = args.d_gamma; });
  if constexpr (is_gpu<TestType>)
    on.refuses(make_executor<TestType>({}), loaded.batch_forward, "workspace", errc::workspace_too_small);
}

}  // namespace kernels::support
