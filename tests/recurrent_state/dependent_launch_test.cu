// The rule of docs/reference/calls.md for a user's own dependent launch: it need only wait before it touches what our
// call uses.
#include <recurrent_state/gated_delta/step.hpp>
#include <support/cuda_check.hpp>

namespace kernels::support {
namespace {

/// It lets the next kernel start at once, and writes a millisecond later.
__global__ void write_late(std::int32_t* target) {
#if KERNELS_ARCH >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
  for (int i = 0; i < 1000; ++i) asm volatile("nanosleep.u32 1000;");
  *target = 1;
}

__global__ void read_early(const volatile std::int32_t* source, std::int32_t* seen) {
  *seen = *source;
#if KERNELS_ARCH >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// What a dependent launch after the call sees of the kernel before the call.
template <class Args>
int seen_after(harness<compiled_gpu>& on, const Args& args) {
  const auto flag = on.input(std::vector{0}), seen = on.input(std::vector{-1});
  const compiled_gpu executor = on.executor(args);
  cudaLaunchAttribute early = {};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config = {dim3(1), dim3(1), 0, stream(), &early, this_gpu().has_wgmma ? 1U : 0U};
  capture([&] {
    write_late<<<1, 1, 0, stream()>>>(flag.data());
    throw_on_failure(kernels::run(executor, args));
    cuda_check(cudaLaunchKernelEx(&config, read_early, flag.data(), seen.data()));
  })();
  return seen.read()[0];
}

}  // namespace

TEST_CASE("a dependent launch after a decoding step finds all earlier work done", "[recurrent_state]") {
  harness<compiled_gpu> on;
  random_source random(1);
  delta_layer<float> layer = {
      .shape = {.sequences = 1, .key_heads = 1, .value_heads = 1, .key_size = 128, .value_size = 128}};
  layer.randomise(random, 1);
  auto step = layer.describe(on);
  step.state = on.input(layer.state);
  step.conv.state = on.input(layer.conv_state);
  step.out = on.output<float>(128);
  CHECK(seen_after(on, step) == 1);

  const causal_conv_forward_args<float> conv = {.shape = {1, 1, 3, 128},
                                                .q = step.q,
                                                .weight = step.conv.weight.elements,
                                                .out_q = step.out,
                                                .state_in = step.conv.state,
                                                .state_out = step.conv.state};
  on.check_launches(conv, "causal_decode_kernel");
  CHECK(seen_after(on, conv) == 1);
}

}  // namespace kernels::support
