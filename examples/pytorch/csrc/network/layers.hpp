// What the classes over the C++ network share: layers as Python describes them, and the shapes of outputs.
#pragma once

#include <torch/custom_class.h>

#include <map>
#include <variant>

#include <kernels/sparse_network/description.hpp>

#include "../maps/coords.hpp"

namespace kernels_torch {

using words = c10::Dict<std::string, std::string>;
using layer_fields = std::tuple<words, c10::Dict<std::string, std::vector<double>>>;
using described_layers =
    std::optional<std::vector<std::optional<layer_fields>>>;  ///< as in kernels::layer_descriptions
using named_weights = c10::Dict<std::string, at::Tensor>;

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

using type_pair = std::pair<at::ScalarType, kernels::tensor_type>;
inline constexpr type_pair tensor_types[] = {
    {at::kHalf, kernels::tensor_type::float16},  {at::kBFloat16, kernels::tensor_type::bfloat16},
    {at::kFloat, kernels::tensor_type::float32}, {at::kDouble, kernels::tensor_type::float64},
    {at::kChar, kernels::tensor_type::int8},     {at::kFloat8_e4m3fn, kernels::tensor_type::float8_e4m3}};

inline kernels::tensor_type type_of(const at::Tensor& tensor) {
  const type_pair* found = std::ranges::find(tensor_types, tensor.scalar_type(), &type_pair::first);
  return found != std::end(tensor_types) ? found->second : kernels::tensor_type::other;
}

/// A whole network that takes voxels, with its weights on the host.
struct described_network {
  kernels::network_builder builder;
  std::vector<at::Tensor> packed;
  std::vector<kernels::named_tensor> tensors;

  described_network(const operation& op, const described_layers& layers, const named_weights& weights) {
    kernels::layer_descriptions described;
    if (layers) {
      described.emplace(layers->size());
      std::ranges::transform(*layers, described->begin(), [](const auto& layer) {
        return layer ? std::optional(description_of(*layer)) : std::nullopt;
      });
    }
    for (const auto& entry : weights) {
      const at::Tensor& values = packed.emplace_back(entry.value().cpu().contiguous());
      tensors.push_back({entry.key(), type_of(values), values.sizes().vec(), values.const_data_ptr()});
    }
    op.finish(kernels::read_network_layers(described, tensors, builder));
    builder.skip_voxelizing();
  }
};

inline void require_fitting_voxels(const operation& op, const kernels::network_builder& builder, const cells& given,
                                   bool has_grid) {
  op.require(given.axes() == builder.axes(), "indices must have ", builder.axes(), " axes, but has ", given.axes());
  op.require(has_grid == builder.has_grid(), "the input must be a tensor ", builder.has_grid() ? "with" : "without",
             " a spatial_shape, as the example was");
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
