// The part of a caller's storage that a table or a plan occupies, and which kind of executor can read it.
#pragma once

#include <kernels/core.hpp>

namespace kernels::detail {

struct built_storage {
  enum class owner { nobody, host, device };
  owner built_on = owner::nobody;
  buffer memory = {};
};

}  // namespace kernels::detail
