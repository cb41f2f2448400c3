#include <limits>

#include <sparse_conv/layer.hpp>

namespace kernels::support {
namespace {

layer<float> small_layer() {
  random_source random(1);
  auto host = random_layer<float>(random, along_x({0, 1, 2}), 4, 4);
  add_epilogue(random, host, activation::relu);
  return host;
}

}  // namespace

TEMPLATE_TEST_CASE("sparse_conv_forward names a bad argument and writes nothing", "[sparse_conv]", cpu_reference, gpu) {
  loaded_layer<TestType, float> loaded(small_layer());
  float* const output = loaded.args.output;
  const auto refuses = [&](const char* argument, auto spoil) {
    auto args = loaded.args;
    spoil(args);
    loaded.on.refuses(args, argument);
  };
  refuses("in_rows", [](auto& args) { args.in_rows = integer(); });
  refuses("out_rows", [](auto& args) { args.out_rows = -3; });
  refuses("in_channels", [](auto& args) { args.in_channels = INT64_MAX; });
  refuses("out_channels", [](auto& args) { args.out_channels = integer(); });
  refuses("taps", [](auto& args) { args.taps = 0; });
  refuses("taps", [](auto& args) { args.taps = args.in_channels = 1 << 20; });
  refuses("input_stride", [](auto& args) { args.input_stride = 3; });
  refuses("output_stride", [](auto& args) { args.output_stride = -4; });
  refuses("residual_stride", [](auto& args) { args.residual_stride = 1; });
  refuses("input", [](auto& args) { args.input_stride = INT64_MAX / 2; });
  refuses("input", [](auto& args) { args.input = nullptr; });
  refuses("weight", [](auto& args) { args.weight = nullptr; });
  refuses("neighbors", [](auto& args) { args.neighbors = nullptr; });
  refuses("output", [](auto& args) { args.output = nullptr; });
  refuses("output", [&](auto& args) { args.output = reinterpret_cast<float*>(reinterpret_cast<char*>(output) + 1); });
  refuses("output", [&](auto& args) { args.input = output; });
  refuses("output", [&](auto& args) { args.bias = output + 8; });
  refuses("output", [&](auto& args) { args.residual = output + 4; });
  refuses("activation", [](auto& args) { args.activation = detail::bit_cast<activation>(9); });
  refuses("leaky_slope", [](auto& args) { args.leaky_slope = std::numeric_limits<double>::quiet_NaN(); });
  refuses("force.split_k", [](auto& args) { args.force.split_k = 33; });
  refuses("force.path", [](auto& args) { args.force.path = detail::bit_cast<sparse_conv_path>(-1); });
  refuses("plan", [](auto& args) { args.out_rows = 2; });
  refuses("plan", [](auto& args) { args.taps = 9; });
  const sparse_conv_plan unbuilt;
  refuses("plan", [&](auto& args) { args.plan = &unbuilt; });
}

TEMPLATE_TEST_CASE("build_sparse_conv_plan names a bad argument and writes nothing", "[sparse_conv]", cpu_reference,
                   gpu) {
  harness<TestType> on;
  const auto neighbors = on.input(std::vector<std::int32_t>{0, 1, 2});
  const buffer storage = on.storage(sparse_conv_plan_args{.rows = 3, .taps = 1});
  sparse_conv_plan plan;
  on.refuses(sparse_conv_plan_args{.taps = 1, .neighbors = neighbors, .storage = storage, .plan = &plan}, "rows");
  on.refuses(sparse_conv_plan_args{.rows = 3, .neighbors = neighbors, .storage = storage, .plan = &plan}, "taps");
  on.refuses(sparse_conv_plan_args{.rows = 3, .taps = 1, .storage = storage, .plan = &plan}, "neighbors");
  on.refuses(sparse_conv_plan_args{.rows = 3, .taps = 1, .neighbors = neighbors, .storage = storage}, "plan");
  if constexpr (is_gpu<TestType>) {
    sparse_conv_plan_args args = {.rows = 3, .taps = 1, .neighbors = neighbors, .plan = &plan};
    on.refuses(args, "storage", errc::workspace_too_small);
    args.storage = storage;
    on.refuses(gpu{stream()}, args, "workspace", errc::workspace_too_small);
  }
  CHECK(plan.rows() == 0);
}

TEST_CASE("the GPU refuses a kernel that cannot run, a bad workspace and the reference's plan", "[sparse_conv]") {
  loaded_layer<gpu, float> loaded(small_layer());
  auto args = loaded.args;
  args.force.path = sparse_conv_path::mma;
  loaded.on.refuses(args, "force", errc::unsupported);

  args.force = sparse_conv_kernel{.split_k = 2};
  loaded.on.refuses(gpu{stream()}, args, "workspace", errc::workspace_too_small);
  loaded.on.refuses(gpu{stream(), {args.output, workspace_for<gpu>(args)}}, args, "workspace", errc::invalid_argument);

  const loaded_layer<cpu_reference, float> on_host(small_layer());
  args.plan = on_host.args.plan;
  loaded.on.refuses(args, "plan");
}

}  // namespace kernels::support
