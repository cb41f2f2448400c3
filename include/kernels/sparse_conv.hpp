// Sparse convolution, its gradients, pooling, and dense tensors: arguments and the CPU reference.
// The contract is in sparse_conv/args.hpp.
#pragma once

#include <kernels/core.hpp>
#include <kernels/neighbor_map.hpp>
#include <kernels/sparse_conv/args.hpp>
#include <kernels/sparse_conv/detail/backward/reference.hpp>
#include <kernels/sparse_conv/detail/dense/reference.hpp>
#include <kernels/sparse_conv/detail/forward/reference.hpp>
#include <kernels/sparse_conv/detail/pool/reference.hpp>
