// What the choice of a kernel depends on, as plain data, so that the choice can be tested without a GPU.
#pragma once

namespace kernels::detail {

/// The instructions in the code that the device will run: what was compiled counts, not what the device could do.
enum class instruction_set { sm75, sm80, sm90, sm90a };

struct device_traits {
  instruction_set instructions = instruction_set::sm75;
  int multiprocessors = 1;
  int shared_bytes = 0;  ///< the most that one block can have
};

}  // namespace kernels::detail
