#include <kernels/detail/host/launcher.cuh>
#include <support/calls.hpp>

namespace kernels::support {

detail::device_traits device_traits() {
  const auto launch = detail::make_launcher({});
  throw_on_failure(launch.result("device_traits"));
  return launch.device();
}

}  // namespace kernels::support
