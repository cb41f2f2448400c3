#include <limits>

#include <sparse_conv/backward/gradients.hpp>

namespace kernels::support {
namespace {

layer<float> small_layer() {
  random_source random(1);
  auto host = random_layer<float>(random, along_x({0, 1, 2}), 4, 4);
  add_epilogue(random, host, activation::relu);
  return host;
}

}  // namespace

TEMPLATE_TEST_CASE("sparse_conv_forward names a bad argument and writes nothing", "[sparse_conv]", cpu_reference,
                   compiled_gpu) {
  loaded_layer<TestType, float> loaded(small_layer());
  float* const output = loaded.args.output;
  const auto refuses = loaded.on.refusals_of(loaded.args);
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
  refuses("neighbors", [](auto& args) {
    args.neighbors = nullptr;
    if (is_gpu<TestType>) args.plan = nullptr;
  });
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
  const std::int32_t* count = loaded.on.count(3);
  refuses("plan", [&](auto& args) { args.out_count = count; });
  const sparse_conv_plan unbuilt;
  refuses("plan", [&](auto& args) { args.plan = &unbuilt; });
}

TEMPLATE_TEST_CASE("build_sparse_conv_plan names a bad argument and writes nothing", "[sparse_conv]", cpu_reference,
                   compiled_gpu) {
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
    on.refuses(compiled_gpu{stream()}, args, "workspace", errc::workspace_too_small);
  }
  CHECK(plan.rows() == 0);
}

TEST_CASE("the GPU refuses a kernel that cannot run, a bad workspace and the reference's plan", "[sparse_conv]") {
  loaded_layer<compiled_gpu, float> loaded(small_layer());
  auto args = loaded.args;
  args.force.path = sparse_conv_path::narrow;
  loaded.on.refuses(args, "force", errc::unsupported);

  args.force = sparse_conv_kernel{.split_k = 2};
  loaded.on.refuses(compiled_gpu{stream()}, args, "workspace", errc::workspace_too_small);
  loaded.on.refuses(compiled_gpu{stream(), {args.output, workspace_bytes(compiled_gpu{}, args)}}, args, "workspace",
                    errc::invalid_argument);

  const loaded_layer<cpu_reference, float> on_host(small_layer());
  args.plan = on_host.args.plan;
  loaded.on.refuses(args, "plan");
}

TEMPLATE_TEST_CASE("sparse_conv_backward names a bad argument and writes nothing", "[sparse_conv]", cpu_reference,
                   compiled_gpu) {
  random_source random(1);
  loaded_backward<TestType, float> loaded(random_backward<float>(random, submanifold_pairs(along_x({0, 1, 2})), 4, 4));
  const auto refuses = loaded.on.refusals_of(loaded.args);
  const std::int32_t* count = loaded.on.count(3);
  refuses("in_rows", [](auto& args) { args.in_rows = integer(); });
  refuses("taps", [](auto& args) {
    args.taps = args.out_channels = 1 << 20;
    args.d_output_stride = 0;
  });
  refuses("d_output_stride", [](auto& args) { args.d_output_stride = 3; });
  refuses("d_input_stride", [](auto& args) { args.d_input_stride = -1; });
  refuses("symmetric", [](auto& args) { args.in_rows = 2; });
  refuses("symmetric", [&](auto& args) { args.in_count = count; });
  refuses("plan", [&](auto& args) { args.in_count = args.out_count = count; });
  refuses("transposed_plan", [](auto& args) { args.transposed_plan = args.plan; });
  refuses("transposed_plan", [](auto& args) {
    args.symmetric = false;
    args.in_rows = 2;
    args.transposed_plan = args.plan;
  });
  refuses("input", [](auto& args) { args.input = nullptr; });
  refuses("weight", [](auto& args) { args.weight = nullptr; });
  refuses("d_output", [](auto& args) { args.d_output = nullptr; });
  refuses("neighbors", [](auto& args) {
    args.neighbors = nullptr;
    if (is_gpu<TestType>) args.plan = nullptr;
  });
  refuses("neighbors", [](auto& args) {
    args.neighbors = nullptr;
    args.symmetric = false;
  });
  refuses("d_input", [](auto& args) { args.d_output = args.d_input; });
  refuses("d_weight", [](auto& args) { args.weight = args.d_weight; });
  refuses("d_bias", [](auto& args) { args.d_bias = args.d_weight + 5; });
  refuses("force_weight_path", [](auto& args) { args.force_weight_path = detail::bit_cast<sparse_conv_path>(7); });
  if constexpr (is_gpu<TestType>) {
    loaded.on.refuses(compiled_gpu{stream()}, loaded.args, "workspace", errc::workspace_too_small);
    loaded.args.force_weight_path = sparse_conv_path::narrow;
    loaded.on.refuses(loaded.args, "force_weight_path", errc::unsupported);
  }
}

TEST_CASE("the reference refuses a map that has no transpose, or is wrongly called symmetric", "[sparse_conv]") {
  random_source random(1);
  const auto refuses = [&](const row_pairs& map, const char* argument, std::optional<int> count = {}) {
    auto host = random_backward<float>(random, map, 1, 1);
    host.in_count = count;
    loaded_backward<cpu_reference, float> loaded(host);
    loaded.on.refuses(loaded.args, argument);
  };
  refuses({2, 1, {0, 0}}, "neighbors");
  refuses({2, 3, {-1, 0, 1, -1, 1, -1}, true}, "symmetric");
  refuses({2, 3, {-1, 0, 1, 0, 1, -1}, true}, "symmetric", 1);
}

}  // namespace kernels::support
