// The kernels that run before and after Hopper. This file is compiled as PTX for sm_80, whatever the GPU is.
#include <kernels/recurrent_state.cuh>
#include <recurrent_state/delta_layer/layer.hpp>
#include <support/known_devices.hpp>

namespace kernels::support {
namespace {

/// Chooses as for another device.
struct run_as_on {
  detail::device_traits device;

  template <class Args>
  void operator()(harness<compiled_gpu>& on, const Args& args) const {
    using namespace detail::recurrent_state;
    auto launch = detail::make_launcher(gpu{stream()});
    REQUIRE_FALSE(launch.device().instructions.wgmma);
    if constexpr (std::is_same_v<Args, gated_delta_forward_args<bfloat16>>) {
      launch_delta_forward(launch, args, device);
    } else {
      launch_delta_backward(launch, args, device,
                            on.bytes(detail::carved_bytes<delta_workspace<bfloat16>>(args, device)).data);
    }
    on.finish(launch.result("mma.sync"));
  }
};

}  // namespace

TEST_CASE("prompts match the reference without wgmma, and in less shared memory", "[recurrent_state][delta_layer]") {
  require_gpu();
  const detail::device_traits present = detail::make_launcher(gpu{}).device();
  if (!present.instructions.mma) skip("needs sm_80");
  for (detail::device_traits device : {a100, rtx4090, t4}) {
    CAPTURE(device.capability);
    device.shared_bytes = std::min(device.shared_bytes, present.shared_bytes);
    // With few multiprocessors, blocks have two consumers.
    device.multiprocessors = 8;
    check_random_prompts<bfloat16>(device.instructions.mma ? 12 : 3, run_as_on{device});
  }
}

}  // namespace kernels::support
