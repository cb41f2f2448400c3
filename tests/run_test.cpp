// kernels::run, and compiled_gpu's own part. Every other test also makes its calls through both.
#include <string>
#include <string_view>

#include <support/compare.hpp>
#include <support/harness.hpp>

namespace {

struct own_half {
  std::uint16_t payload;
};

/// What programs wrote before the library had a `run`. Lookup by argument also finds the library's.
template <class Executor, class Args>
std::string_view run(const Executor& /*executor*/, const Args& /*args*/) {
  return "the program's own";
}

template <class... Arguments>
concept runs = requires(const Arguments&... arguments) { kernels::run(arguments...); };

template <class... Arguments>
concept has_workspace_bytes = requires(const Arguments&... arguments) { kernels::workspace_bytes(arguments...); };

}  // namespace

template <>
struct kernels::element_traits<own_half> {
  using format = kernels::float16;
};

// Without the family's .cuh, a call that needs workspace on `gpu` has no answer, and not the default's 0.
static_assert(!has_workspace_bytes<kernels::gpu, kernels::neighbor_map_args>);
static_assert(has_workspace_bytes<kernels::gpu, kernels::transpose_map_args>);
static_assert(has_workspace_bytes<kernels::cpu_reference, kernels::neighbor_map_args>);
static_assert(!has_workspace_bytes<kernels::cpu_reference, kernels::conv_window>);

static_assert(runs<kernels::cpu_reference, kernels::subdivide_args>);
static_assert(!runs<kernels::cpu_reference, kernels::conv_window> && !runs<int, kernels::subdivide_args>);
static_assert(!runs<kernels::cpu_reference, kernels::subdivide_args, kernels::no_epilogue>);

TEST_CASE("a program's own run is preferred to the library's", "[core]") {
  CHECK(run(kernels::cpu_reference{}, kernels::neighbor_map_args{}) == "the program's own");
}

namespace kernels::support {

TEMPLATE_TEST_CASE("run makes the call that belongs to its arguments", "[core]", cpu_reference, compiled_gpu) {
  // Validation comes first, and names the call. So this needs the kernels, but no GPU.
  if (is_gpu<TestType> && KERNELS_HAVE_CUDA == 0) skip(missing_gpu());
  const auto check = [](const auto& unset, const std::string& call) {
    const std::string message = kernels::run(TestType{}, unset).message();
    CHECK(message.substr(0, message.find(':')) == call);
  };
  check(adam_args<float>{}, "adam_step");
  check(adam_list_args<float>{}, "adam_step_list");
  check(adam_grad_norm_args<float>{}, "adam_grad_norm");
  check(adam_advance_args{}, "adam_advance_steps");
  check(adam_convert_args{}, "adam_convert_state");
  check(neighbor_map_args{}, "build_neighbor_map");
  check(list_repeats_args{}, "list_repeats");
  check(check_coordinates_args{}, "check_coordinates");
  check(strided_map_args{}, "build_strided_map");
  check(map_onto_args{}, "build_map_onto");
  check(transpose_map_args{}, "transpose_neighbor_map");
  check(coordinate_table_args{}, "build_coordinate_table");
  check(coordinate_lookup_args{}, "lookup_coordinates");
  check(subdivide_args{}, "subdivide_voxels");
  check(sparse_conv_plan_args{}, "build_sparse_conv_plan");
  check(voxelize_args<float>{}, "voxelize");
  check(dyt_forward_args<float>{}, "dyt_forward");
  check(dyt_backward_args<float>{}, "dyt_backward");
  check(sparse_conv_forward_args<float>{}, "sparse_conv_forward");
  check(fold_batch_norm_args<float>{}, "fold_batch_norm");
  check(sparse_conv_backward_args<float>{}, "sparse_conv_backward");
  check(sparse_conv_epilogue_backward_args<float>{}, "sparse_conv_epilogue_backward");
  check(grouped_conv_forward_args<float>{}, "grouped_conv_forward");
  check(grouped_conv_backward_args<float>{}, "grouped_conv_backward");
  check(batch_norm_forward_args<float>{}, "batch_norm_forward");
  check(batch_norm_backward_args<float>{}, "batch_norm_backward");
  check(layer_norm_forward_args<float>{}, "layer_norm_forward");
  check(layer_norm_backward_args<float>{}, "layer_norm_backward");
  check(sparse_pool_forward_args<float>{}, "sparse_pool_forward");
  check(sparse_pool_backward_args<float>{}, "sparse_pool_backward");
  check(sparse_to_dense_args<float>{}, "sparse_to_dense");
  check(dense_to_sparse_args<float>{}, "dense_to_sparse");
  check(recurrent_state_forward_args<float>{}, "recurrent_state_forward");
  check(recurrent_state_backward_args<float>{}, "recurrent_state_backward");
  check(causal_conv_forward_args<float>{}, "causal_conv_forward");
  check(causal_conv_backward_args<float>{}, "causal_conv_backward");
  check(gated_delta_args<float>{}, "gated_delta_step");
  check(gated_delta_forward_args<float>{}, "gated_delta_forward");
  check(gated_delta_backward_args<float>{}, "gated_delta_backward");
  check(build_network_args<float>{}, "build_network");
  check(load_weights_args<float>{}, "load_weights");
  check(network_forward_args<float>{}, "network_forward");
  check(network_report_args<float>{}, "read_network_report");
  CHECK(workspace_bytes(TestType{}, network_forward_args<float>{}) == 0);
}

TEST_CASE("run passes an epilogue on", "[core]") {
  const float input = 2, weight = 3;
  const std::int32_t neighbor = 0;
  float output = 0;
  const sparse_conv_forward_args<float> layer = {.in_rows = 1,
                                                 .out_rows = 1,
                                                 .in_channels = 1,
                                                 .out_channels = 1,
                                                 .taps = 1,
                                                 .input = &input,
                                                 .weight = &weight,
                                                 .neighbors = &neighbor,
                                                 .output = &output};
  REQUIRE(kernels::run(cpu_reference{}, layer, [](float x, std::int64_t, int) { return x + 1; }).ok());
  CHECK(output == 7);
}

TEST_CASE("a type of the user's takes the compiled kernels of its format", "[core]") {
  harness<compiled_gpu> on;
  const auto param = on.input(elements<own_half>({1, 2}));
  const adam_args<own_half> tensor = {.count = 2,
                                      .param = param,
                                      .grad = on.input(elements<own_half>({3, -3})),
                                      .exp_avg = on.input(std::vector<float>(2)),
                                      .exp_avg_sq = on.input(std::vector<float>(2)),
                                      .step = 1,
                                      .options = {.lr = 0.5}};
  on.finish(adam_step_list<own_half>(compiled_gpu{stream()}, {.count = 1, .tensors = &tensor}));
  CHECK(doubles(param.read()) == std::vector<double>{0.5, 2.5});
}

}  // namespace kernels::support
