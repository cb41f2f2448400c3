// What the two classes over the C++ network share: layers as Python describes them, and the shapes of outputs.
#pragma once

#include <torch/custom_class.h>

#include <map>
#include <variant>

#include <kernels/sparse_network/description.hpp>

#include "../core/binding.hpp"

namespace kernels_torch {

using words = c10::Dict<std::string, std::string>;
using layer_fields = std::tuple<words, c10::Dict<std::string, std::vector<double>>>;

template <template <class> class Of>
using of_any_type = std::variant<Of<kernels::float16>, Of<kernels::bfloat16>, Of<float>, Of<double>>;

template <class Value>
std::map<std::string, Value> as_map(const c10::Dict<std::string, Value>& fields) {
  std::map<std::string, Value> map;
  for (const auto& field : fields) map[field.key()] = field.value();
  return map;
}

inline kernels::layer_description description_of(const layer_fields& layer) {
  return {as_map(std::get<0>(layer)), as_map(std::get<1>(layer))};
}

inline kernels::tensor_type type_of(const at::Tensor& tensor) {
  switch (tensor.scalar_type()) {
    case at::kHalf: return kernels::tensor_type::float16;
    case at::kBFloat16: return kernels::tensor_type::bfloat16;
    case at::kFloat: return kernels::tensor_type::float32;
    case at::kDouble: return kernels::tensor_type::float64;
    default: return kernels::tensor_type::other;
  }
}

template <class Body>
void with_executor(const at::Tensor& like, const Body& body) {
  if (like.is_cpu()) return body(kernels::cpu_reference{});
  body(kernels::compiled_gpu{c10::cuda::getCurrentCUDAStream(like.device().index()).stream()});
}

template <class T>
std::vector<std::int64_t> shape_of(const kernels::network_output<T>& output, bool is_dense, std::int64_t rows) {
  return is_dense ? output.dense_shape() : std::vector{rows, output.rows.channels};
}

}  // namespace kernels_torch
