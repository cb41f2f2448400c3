// A network's parameters and their gradients in an executor's memory, as bind_parameters takes them.
#pragma once

#include <functional>
#include <numeric>
#include <span>
#include <vector>

#include <support/memory.hpp>

namespace kernels::support {

/// All but the running statistics have a gradient.
template <class Executor, class W>
struct parameter_arrays {
  std::vector<network_parameter> list;
  std::vector<array<Executor, W>> values, gradients;

  /// `tensors` hold floats.
  explicit parameter_arrays(std::span<const named_tensor> tensors) {
    for (const named_tensor& tensor : tensors) {
      std::vector<W> own(std::reduce(tensor.shape.begin(), tensor.shape.end(), std::int64_t{1}, std::multiplies()));
      for (std::size_t i = 0; i < own.size(); ++i) own[i] = round_to<W>(static_cast<const float*>(tensor.data)[i]);
      const bool is_statistic = tensor.name.find(".running_") != std::string::npos;
      list.push_back({tensor.name, tensor_type_of<W>, tensor.shape, values.emplace_back(own).data(),
                      gradients.emplace_back(is_statistic ? 0 : own.size()).data()});
    }
  }
};

}  // namespace kernels::support
