// sparse_network.hpp's calls on the `gpu` executor. They are declared and documented there.
//
// A source file that runs a network compiles the maps, and the forward kernels of that network's element type. Only one
// that calls network_backward compiles the backward kernels.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <kernels/sparse_conv.cuh>
#include <kernels/sparse_network.hpp>
#include <kernels/sparse_norm.cuh>

// The bodies.
#include <kernels/sparse_network/detail/runtime/glue/extent.cuh>
#include <kernels/sparse_network/detail/runtime/glue/launch.cuh>
#include <kernels/sparse_network/detail/runtime/glue/parameters.cuh>
#include <kernels/sparse_network/detail/runtime/glue/rowwise.cuh>
#include <kernels/sparse_network/detail/runtime/glue/segments.cuh>

#include <kernels/detail/restore_macros.hpp>
