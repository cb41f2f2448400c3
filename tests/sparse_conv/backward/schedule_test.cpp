// Layers that share a weight_grad_schedule.
#include <sparse_conv/backward/gradients.hpp>

namespace kernels::support {

TEST_CASE("a shared schedule is filled when the layer or the plan is new to it, and gives the same bits",
          "[sparse_conv]") {
  require_gpu();
  random_source random(1);
  constexpr int rows = 700, widest = 72;
  const row_pairs scenes[] = {submanifold_pairs(random_voxels(random, rows, 10)),
                              submanifold_pairs(random_voxels(random, rows, 16))};
  harness<compiled_gpu> on;
  sparse_conv_plan plan;
  sparse_conv_plan_args planned = {.rows = rows, .taps = 27, .plan = &plan};
  planned.storage = on.storage(planned);
  weight_grad_schedule schedule(on.bytes(weight_grad_schedule::bytes(rows, 27, widest)));

  const auto fills = [&](const row_pairs& map, int channels) {
    const auto host = random_backward<float16, float>(random, map, channels, channels);
    loaded_backward<compiled_gpu, float16, float> loaded(host);
    loaded.args.plan = &plan;
    loaded.args.schedule = &schedule;
    const weight_grad_schedule before = schedule;
    const compiled_gpu executor = loaded.on.executor(loaded.args);
    const auto launched = kernels_launched_by([&] { throw_on_failure(kernels::run(executor, loaded.args)); });
    schedule = before;
    CHECK(same_bits(loaded.run().d_weight, gradients_of<compiled_gpu>(host).d_weight));
    return std::ranges::any_of(launched, [](const std::string& name) { return name.starts_with("survey_plan"); });
  };
  for (const row_pairs& map : scenes) {
    planned.neighbors = on.input(map.neighbors);
    on.run(planned);
    CHECK(fills(map, 40));
    CHECK_FALSE(fills(map, 40));
    CHECK(fills(map, widest));
    CHECK_FALSE(fills(map, widest));
    schedule.clear();
    CHECK(fills(map, widest));
    CHECK(fills(map, 40));
  }
  on.finish({});
}

TEMPLATE_TEST_CASE("a schedule needs a plan and enough storage", "[sparse_conv]", cpu_reference, compiled_gpu) {
  random_source random(2);
  loaded_backward<TestType, float> loaded(random_backward<float>(random, submanifold_pairs(shell(8)), 4, 4));
  const std::size_t bytes = weight_grad_schedule::bytes(loaded.args.out_rows, 27, 4);
  weight_grad_schedule schedule(loaded.on.bytes(bytes - 1));
  loaded.args.schedule = &schedule;
  loaded.on.refuses(loaded.args, "schedule", errc::workspace_too_small);
  schedule = weight_grad_schedule(loaded.on.bytes(bytes));
  loaded.run();
  loaded.args.plan = nullptr;
  loaded.on.refuses(loaded.args, "schedule");
}

}  // namespace kernels::support
