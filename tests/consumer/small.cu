// One kernel from the headers: enough to show that a route to the library works, and quick to compile.
#include <cstdint>
#include <machine.hpp>

#include <kernels/adam.cuh>

#include "program.hpp"

bool consumer::run_first_copy(mode /*how*/) {
  if (!example::find_gpu()) return false;
  example::device machine;
  std::int32_t* step = machine.upload(std::vector<std::int32_t>{41});
  example::device::capture(
      [&] { example::check(kernels::adam_advance_steps(example::device::executor(), {.rows = 1, .steps = step})); })();
  if (machine.download(step, 1)[0] != 42) throw std::runtime_error("the step did not advance");
  return true;
}
