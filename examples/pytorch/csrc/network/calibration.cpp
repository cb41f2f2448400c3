// kernels::calibrate_network, for kernels_torch.freeze and export_network.
#include <ATen/core/dispatch/Dispatcher.h>

#include <deque>

#include "layers.hpp"

namespace kernels_torch {

/// A layer's place, its name, whether it has 8 bits, its error, and the reason if not.
using layer_report = std::tuple<std::int64_t, std::string, bool, double, std::string>;
using calibration_result = std::tuple<named_weights, std::vector<layer_report>, double>;

/// Python defines this operator. An exception from it, such as KeyboardInterrupt, ends the calibration.
static void show_progress(std::int64_t done, std::int64_t all) {
  torch::jit::Stack arguments = {done, all};
  c10::Dispatcher::singleton().findSchemaOrThrow("kernels_torch::show_progress", "").callBoxed(arguments);
}

/// Copies the tensors that calibration has made.
static calibration_result result_of(const kernels::calibrated_network& made, const described_network& given) {
  named_weights weights;
  for (const kernels::named_tensor& tensor : made.tensors) {
    if (std::ranges::find(given.tensors, tensor.data, &kernels::named_tensor::data) != given.tensors.end()) continue;
    const auto type = std::ranges::find(tensor_types, tensor.type, &type_pair::second)->first;
    const at::Tensor copy = at::empty(tensor.shape, at::TensorOptions(at::kCPU).dtype(type));
    std::memcpy(copy.mutable_data_ptr(), tensor.data, copy.nbytes());
    weights.insert(tensor.name, copy);
  }
  std::vector<layer_report> layers;
  layers.reserve(made.layers.size());
  for (const kernels::calibrated_layer& layer : made.layers) {
    layers.emplace_back(layer.tensor.index, layer.name, layer.precision != kernels::precision::full, layer.error,
                        layer.reason);
  }
  return {weights, layers, made.error};
}

/// The lists have an item for each input. Its `sizes` are its batches and its grid, or empty if it has none.
static calibration_result calibrate(const described_layers& layers, const named_weights& weights,
                                    const at::Tensor& like, const tensors& indices, const tensors& features,
                                    const std::vector<std::vector<std::int64_t>>& sizes, bool fp8, double max_error) {
  const operation op("calibration", like);
  op.require(indices.size() == features.size() && indices.size() == sizes.size(), "the lists must be equally long");
  const described_network given(op, layers, weights);
  kernels::calibrated_network made;
  op.with_type("the network's type", like, [&]<class T>() {
    std::deque<cells> voxels;
    std::vector<kernels::calibration_input<T>> inputs;
    for (std::size_t i = 0; i < indices.size(); ++i) {
      const cells& own = voxels.emplace_back(op, "indices", indices[i]);
      require_fitting_voxels(op, given.builder, own, !sizes[i].empty());
      const bool has_grid = given.builder.has_grid();
      inputs.push_back(
          {.rows = own.rows(),
           .coords = own.data(),
           .features = op.converted<const T>({"the features of input", static_cast<std::int64_t>(i)}, features[i],
                                             {own.rows(), given.builder.in_channels()}),
           .batches = has_grid ? kernels::integer(sizes[i][0]) : kernels::integer(),
           .grid = has_grid ? own.per_axis("spatial_shape", at::IntArrayRef(sizes[i]).slice(1)) : kernels::size3{}});
    }
    const auto take_memory = [&](std::size_t bytes) {
      const auto held =
          std::make_shared<at::Tensor>(allocate({static_cast<std::int64_t>(bytes)}, like.options().dtype(at::kByte)));
      return std::shared_ptr<void>(held, held->mutable_data_ptr());
    };
    with_executor(like, [&](const auto& executor) {
      op.finish(kernels::calibrate_network<T>(executor,
                                              {.builder = &given.builder,
                                               .tensors = given.tensors,
                                               .precision = fp8 ? kernels::precision::fp8 : kernels::precision::int8,
                                               .inputs = inputs,
                                               .max_error = max_error,
                                               .allocate = take_memory,
                                               .progress = show_progress,
                                               .result = &made}));
    });
  });
  return result_of(made, given);
}

struct calibration : torch::CustomClassHolder {};

TORCH_LIBRARY_FRAGMENT(kernels_torch, library) {
  library.class_<calibration>("Calibration")
      .def_static("default_max_error", [] { return kernels::default_max_error; })
      .def_static("run", &calibrate);
}

}  // namespace kernels_torch
