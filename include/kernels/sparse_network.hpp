// A whole sparse network for inference, in one block of the caller's memory. This header needs no CUDA Toolkit;
// sparse_network.cuh adds the `gpu` executor, and compiled.hpp adds `compiled_gpu`. docs/guides/deployment.md is the
// guide.
//
// Describe the layers with a network_builder, or read them with sparse_network_file.hpp. Then build the network, load
// its weights, and run it. No call uses the executor's workspace. T is deduced where `.network` is given.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <concepts>
#include <cstddef>
#include <vector>

#include <kernels/run.hpp>
#include <kernels/sparse_conv.hpp>
#include <kernels/sparse_network/args.hpp>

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

/// Builds the maps and runs the layers. It neither allocates nor synchronises. With `row_count`, one captured graph
/// serves every input up to the capacity. More rows than that set the overflow flag, and make the outputs NaN.
template <element T, detail::network_executor Executor>
static status network_forward(const Executor& executor, const network_forward_args<T>& args);

/// Waits for the stream, and says how many rows each level of the last pass had, and needed.
template <element T, detail::network_executor Executor>
static status read_network_report(const Executor& executor, const network_report_args<T>& args);

/// The names and shapes of the tensors that load_weights will require. They have no data.
inline std::vector<named_tensor> network_tensors(const network_builder& builder,
                                                 weight_layout layout = weight_layout::native);

}  // namespace kernels

// The bodies.
#include <kernels/sparse_network/detail/calls.hpp>
#include <kernels/sparse_network/detail/runtime/build.hpp>
#include <kernels/sparse_network/detail/runtime/forward.hpp>

#include <kernels/detail/restore_macros.hpp>
