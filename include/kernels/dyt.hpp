// Dynamic Tanh and Derf: arguments, functors and the CPU reference. The contract is in dyt/args.hpp.
#pragma once

#include <kernels/core.hpp>
#include <kernels/dyt/args.hpp>
#include <kernels/dyt/detail/reference.hpp>
#include <kernels/dyt/functor.hpp>
