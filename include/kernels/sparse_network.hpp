// A whole sparse network, forward and backward, in the caller's memory. This header needs no CUDA Toolkit;
// sparse_network.cuh adds the `gpu` executor, and compiled.hpp adds `compiled_gpu`. docs/guides/deployment.md is the
// guide to inference, and docs/guides/network_training.md to training and exact sizes.
//
// Describe the layers with a network_builder, or read them with sparse_network_file.hpp. Then build the network, load
// its weights or bind its parameters, and run it. No call uses the executor's workspace. T is deduced where `.network`
// is given.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <concepts>
#include <cstddef>
#include <vector>

#include <kernels/run.hpp>
#include <kernels/sparse_conv.hpp>
#include <kernels/sparse_network/args.hpp>
#include <kernels/sparse_network/calibration.hpp>
#include <kernels/sparse_network/pass.hpp>
#include <kernels/sparse_network/training_args.hpp>

namespace kernels {

namespace detail {
template <class T>
concept network_executor = executor<T> && !std::same_as<T, cpu>;
}

/// The size of a network's storage, for the current device; 0 if build_network would refuse the builder.
template <element T, detail::network_executor Executor>
static std::size_t network_bytes(const Executor& executor, const build_network_args<T>& args);

/// Lays the network out in `storage`, and sets `*network` to it. It allocates host memory, and launches nothing.
template <element T, detail::network_executor Executor>
static status build_network(const Executor& executor, const build_network_args<T>& args);

/// Converts the weights to T, puts them in the kernels' order, folds each BatchNorm, and copies them into the storage.
/// It allocates host memory, and waits for the stream. Weights must be finite in T.
template <element T, detail::network_executor Executor>
static status load_weights(const Executor& executor, const load_weights_args<T>& args);

/// Runs the network on usual inputs, and sets `*result` to a copy in which layers have 8 bits: those that are faster
/// so, as far as the outputs' error stays within `max_error`. It runs each input three times or more, and the largest
/// once for each layer. It allocates host memory, and waits for the stream. Give T, which cannot be deduced.
template <element T, detail::network_executor Executor>
static status calibrate_network(const Executor& executor, const calibrate_network_args<T>& args);

/// Has each later forward pass read the parameters from the caller's memory, as they are at that time. It says which
/// get gradients, and how each BatchNorm works. It launches nothing; a graph keeps the binding that it was captured
/// with.
template <element T, detail::network_executor Executor>
static status bind_parameters(const Executor& executor, const bind_parameters_args<T>& args);

/// The size of the next call's `scratch`; 0 if it would refuse the arguments, or has nothing to count.
template <element T, detail::network_executor Executor>
static std::size_t counting_bytes(const Executor& executor, const count_network_args<T>& args);

/// Begins a pass of an `exact` network: counts the rows of every level, waits for the stream once, and sets `*pass` to
/// the sizes. Voxels outside the grid are an error, unless the network was built with `keep_what_fits`.
template <element T, detail::network_executor Executor>
static status count_network_rows(const Executor& executor, const count_network_args<T>& args);

/// Builds the maps and runs the layers. It neither takes device memory nor synchronises. With `row_count`, one captured
/// graph serves every input up to the capacity. More rows than that set the overflow flag, and make the outputs NaN.
template <element T, detail::network_executor Executor>
static status network_forward(const Executor& executor, const network_forward_args<T>& args);

/// Writes the gradient of each bound parameter that has one, and those of the inputs if they are asked for. A parameter
/// that reaches no output with a gradient gets zeros. It works with the values that the forward pass read, and like
/// that pass it can be captured.
template <element T, detail::network_executor Executor>
static status network_backward(const Executor& executor, const network_backward_args<T>& args);

/// Waits for the stream, and says how many rows each level of the last pass had, and needed.
template <element T, detail::network_executor Executor>
static status read_network_report(const Executor& executor, const network_report_args<T>& args);

/// The names and shapes of the tensors that load_weights will require. They have no data.
inline std::vector<named_tensor> network_tensors(const network_builder& builder,
                                                 weight_layout layout = weight_layout::native);

}  // namespace kernels

// The bodies.
#include <kernels/sparse_network/detail/calibration/calibrate.hpp>
#include <kernels/sparse_network/detail/calls.hpp>
#include <kernels/sparse_network/detail/runtime/backward.hpp>
#include <kernels/sparse_network/detail/runtime/bind.hpp>
#include <kernels/sparse_network/detail/runtime/build.hpp>
#include <kernels/sparse_network/detail/runtime/count.hpp>
#include <kernels/sparse_network/detail/runtime/forward.hpp>

#include <kernels/detail/restore_macros.hpp>
