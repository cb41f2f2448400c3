// The arguments and the result of calibrate_network, which is in sparse_network.hpp.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <kernels/sparse_network/args.hpp>

namespace kernels {

/// A usual input of the network, in the executor's memory. The fields are those of count_network_args and of
/// network_forward_args.
template <class T>
struct calibration_input {
  detail::named_fields named_ = detail::named_fields();
  integer rows = {};
  const std::int32_t* coords = nullptr;
  const T* features = nullptr;
  const float* points = nullptr;
  const std::int32_t* point_batches = nullptr;
  integer batches = {};
  size3 grid = {};
  std::span<const T* const> inputs = {};
  std::span<const sparse_level> levels = {};
};

/// What became of a convolution or a linear layer.
struct calibrated_layer {
  std::string name;
  network_tensor tensor = {};  ///< its result, before any BatchNorm
  kernels::precision precision = kernels::precision::full;
  /// The outputs' relative error on the largest input, with this layer alone in 8 bits. It is 0 if it was not tried.
  double error = 0;
  const char* reason = "";  ///< why it has full precision
};

/// Give `builder` to build_network, and `tensors` to load_weights, with the weight_layout that was calibrated.
struct calibrated_network {
  network_builder builder = {};
  /// Those of the layers in 8 bits point into `memory`. The others are the caller's, which must outlive their use.
  std::vector<named_tensor> tensors = {};
  std::vector<calibrated_layer> layers = {};
  double error = 0;  ///< over all the inputs: |8-bit - full| / |full|, of the output for which that is largest
  std::vector<std::shared_ptr<const void>> memory = {};
};

inline constexpr double default_max_error = 0.05;

/// For calibrate_network.
template <class T>
struct calibrate_network_args {
  detail::named_fields named_ = detail::named_fields();
  const network_builder* builder = nullptr;  ///< with no layer in 8 bits
  std::span<const named_tensor> tensors = {};
  weight_layout layout = weight_layout::native;
  kernels::precision precision = kernels::precision::int8;
  std::span<const calibration_input<T>> inputs = {};
  double max_error = default_max_error;  ///< of calibrated_network::error
  /// Gives so many bytes of the executor's memory, aligned to 16, which last as long as the pointer.
  std::function<std::shared_ptr<void>(std::size_t bytes)> allocate = {};
  /// Optional. It is told after each trial how many are done, and how many are foreseen, which may change.
  std::function<void(std::int64_t done, std::int64_t all)> progress = {};
  calibrated_network* result = nullptr;
};

}  // namespace kernels

#include <kernels/detail/restore_macros.hpp>
