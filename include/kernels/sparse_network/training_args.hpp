// The arguments of bind_parameters and network_backward. The calls are in sparse_network.hpp.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <kernels/sparse_network/args.hpp>

namespace kernels {

/// Where a convolution's weight has its elements, whatever its `shape` says.
enum class weight_order {
  of_layout,      ///< as the call's weight_layout has them
  taps_first,     ///< [kx, ky, kz, in, out]
  taps_reversed,  ///< [kz, ky, kx, in, out], as in MinkowskiEngine
};

/// A tensor in the executor's memory, packed and row-major. network_tensors lists the names and the shapes.
struct network_parameter {
  std::string name;
  tensor_type type = tensor_type::float32;  ///< the network's, or float32 beside a 16-bit one
  std::vector<std::int64_t> shape = {};
  void* value = nullptr;     ///< only running statistics are written
  void* gradient = nullptr;  ///< of the same type and shape; null if it needs none
  /// In place of `gradient`: it needs one, whose place a later binding gives. So an exact pass holds no gradients.
  bool defers_gradient = false;
  weight_order order = weight_order::of_layout;  ///< of the value and the gradient
};

/// How one BatchNorm works.
struct norm_mode {
  std::string name;
  norm_statistics statistics = norm_statistics::running;
  double momentum = 0.1;
};

/// For bind_parameters.
template <class T>
struct bind_parameters_args {
  detail::named_fields named_ = detail::named_fields();
  kernels::network<T>* network = nullptr;
  std::span<const network_parameter> parameters = {};  ///< the list is not needed after the call
  weight_layout layout = weight_layout::native;
  /// Of the BatchNorms that `norms` does not name. Unset, they use the batch's if the network was built for training.
  std::optional<norm_statistics> statistics = {};
  double momentum = 0.1;  ///< a batch's share of the running statistics, from 0 to 1
  std::span<const norm_mode> norms = {};
  bool input_gradients = false;  ///< network_backward will be given `d_inputs`
};

/// For network_backward.
template <class T>
struct network_backward_args {
  detail::named_fields named_ = detail::named_fields();
  kernels::network<T>* network = nullptr;
  /// One for each output, of that output's shape, or null if it has no gradient. Rows that are not in use are not read.
  /// Each is aligned to 16 bytes. An output may be its own gradient.
  std::span<const T* const> d_outputs = {};
  std::span<T* const> d_inputs = {};  ///< optional; one for each input, of its shape, or null. Points have none
  bool accumulate = false;            ///< adds to the parameters' gradients
  network_pass<T>* pass = nullptr;    ///< of a network that was built as `exact`
  /// The backward pass reuses the activations' memory, and so runs once for each forward pass. Given this much again as
  /// the pass's storage, it works here instead, and can be repeated.
  buffer scratch = {};
};

}  // namespace kernels

#include <kernels/detail/restore_macros.hpp>
