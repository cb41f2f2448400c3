// The Adam optimiser: arguments, adam_functor and the CPU reference. The contract is in adam/args.hpp.
#pragma once

#include <kernels/adam/args.hpp>
#include <kernels/adam/detail/reference.hpp>
#include <kernels/adam/functor.hpp>
#include <kernels/core.hpp>
