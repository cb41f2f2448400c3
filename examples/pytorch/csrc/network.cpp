// A C++ network for kernels_torch.freeze and load_network: it owns the storage, and builds again when that must grow.
#include <torch/custom_class.h>

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <variant>
#include <vector>

#include <kernels/sparse_network.hpp>
#include <kernels/sparse_network/detail/description.hpp>

#include "coords.hpp"

namespace kernels_torch {

class network : public torch::CustomClassHolder {
 public:
  using words = c10::Dict<std::string, std::string>;
  using numbers = c10::Dict<std::string, std::vector<double>>;
  /// The values, the indices and the grid of each output.
  using outputs = std::tuple<std::vector<at::Tensor>, std::vector<at::Tensor>, std::vector<std::vector<std::int64_t>>>;

  /// A layer is its fields that are words, and those that are numbers. `like` gives the device and the element type.
  network(const std::vector<std::tuple<words, numbers>>& layers, const c10::Dict<std::string, at::Tensor>& weights,
          const at::Tensor& like)
      : like_(like) {
    using namespace kernels::detail::sparse_network;
    const operation op("network", like_);
    op.require(like.is_cpu() || like.is_cuda(), "the device must be the CPU or a CUDA GPU, but is ", like.device());
    kernels::network_builder builder;
    for (const auto& [given_words, given_numbers] : layers) {
      layer_description layer;
      for (const auto& field : given_words) layer.words[field.key()] = field.value();
      for (const auto& field : given_numbers) layer.numbers[field.key()] = field.value();
      op.finish(add_described(builder, layer));
    }
    builder.skip_voxelizing();

    std::vector<at::Tensor> packed;
    std::vector<kernels::named_tensor> named;
    for (const auto& entry : weights) {
      const at::Tensor& values = packed.emplace_back(entry.value().cpu().contiguous());
      named.push_back({entry.key(), type_of(values), values.sizes().vec(), values.const_data_ptr()});
    }
    op.finish(check_network(builder, named));
    build(op, builder, false, named);
  }

  /// Takes an input, and builds again if that needs another grid or more room.
  void load(const at::Tensor& indices, const at::Tensor& features, std::int64_t batches,
            const std::vector<std::int64_t>& shape, bool tf32) {
    const operation op("network", like_);
    const cells given(op, "indices", indices);
    const std::int64_t rows = given.rows();
    op.require(given.axes() == builder_.axes(), "indices must have ", builder_.axes(), " axes, but has ", given.axes());
    op.require_device("features", features);
    TORCH_CHECK_TYPE(features.is_floating_point(), "network: features must be floating-point, but is ",
                     features.dtype());
    op.require(features.sizes() == at::IntArrayRef{rows, builder_.in_channels()}, "features must have shape [", rows,
               ", ", builder_.in_channels(), "], but has ", features.sizes());
    const kernels::size3 grid = given.per_axis("spatial_shape", shape);
    const bool fits = rows <= builder_.capacity();
    if (!fits || batches != builder_.batches() || !kernels::detail::sparse_network::same(grid, builder_.grid()) ||
        tf32 != tf32_) {
      kernels::network_builder resized = builder_;
      resized.resize({.grid = grid, .batches = batches, .capacity = fits ? builder_.capacity() : rows + rows / 4});
      build(op, resized, tf32);
    }
    coords_.narrow(0, 0, rows).copy_(given.packed());
    features_.narrow(0, 0, rows).copy_(features);
    count_.fill_(rows);
  }

  /// A CUDA graph of `launch` is valid until this changes.
  [[nodiscard]] std::int64_t builds() const { return builds_; }

  void launch() {
    const operation op("network", like_);
    visit([&]<class T>(const auto& executor, kernels::network<T>& net) {
      op.finish(kernels::network_forward<T>(executor, {.network = &net,
                                                       .coords = coords_.const_data_ptr<std::int32_t>(),
                                                       .features = static_cast<const T*>(features_.const_data_ptr()),
                                                       .row_count = count_.const_data_ptr<std::int32_t>()}));
    });
  }

  /// Copies of the outputs, which are complete on return. After an overflow there are none: launch again.
  std::optional<outputs> finish(const at::Tensor& in_indices) {
    const operation op("network", like_);
    kernels::network_report report;
    outputs found;
    visit([&]<class T>(const auto& executor, kernels::network<T>& net) {
      op.finish(kernels::read_network_report<T>(executor, {.network = &net, .report = &report}));
      for (const kernels::network_output<T>& output : net.outputs()) {
        if (!report.overflow) copy_output(output, report.levels[output.level].rows.count, in_indices, found);
      }
    });
    if (kernels::network_builder grown = builder_; grown.make_room(report)) {
      build(op, grown, tf32_);
      return std::nullopt;
    }
    for (const kernels::level_report& level : report.levels) {
      if (level.rows.dropped == 0) continue;
      TORCH_WARN(level.name, " left out ", level.rows.dropped,
                 " rows that are outside the spatial_shape or the batches");
    }
    // The next pass may be on another stream.
    if (like_.is_cuda()) c10::cuda::getCurrentCUDAStream(like_.device().index()).synchronize();
    return found;
  }

 private:
  static kernels::tensor_type type_of(const at::Tensor& tensor) {
    switch (tensor.scalar_type()) {
      case at::kHalf: return kernels::tensor_type::float16;
      case at::kBFloat16: return kernels::tensor_type::bfloat16;
      case at::kFloat: return kernels::tensor_type::float32;
      case at::kDouble: return kernels::tensor_type::float64;
      default: return kernels::tensor_type::other;
    }
  }

  template <class Body>
  void with_executor(const Body& body) const {
    if (like_.is_cpu()) return body(kernels::cpu_reference{});
    body(kernels::compiled_gpu{c10::cuda::getCurrentCUDAStream(like_.device().index()).stream()});
  }

  template <class Body>
  void visit(const Body& body) {
    with_executor([&](const auto& executor) { std::visit([&](auto& net) { body(executor, net); }, built_); });
  }

  /// The first build takes `weights`, and a later one those of the last. After an error, the last one still stands.
  void build(const operation& op, const kernels::network_builder& builder, bool tf32,
             const std::vector<kernels::named_tensor>& weights = {}) {
    op.with_type("the network's type", like_, [&]<class T>() {
      with_executor([&](const auto& executor) {
        kernels::network<T> net;
        kernels::build_network_args<T> args = {.builder = &builder, .network = &net, .allow_tf32 = tf32};
        const auto bytes = static_cast<std::int64_t>(kernels::network_bytes<T>(executor, args));
        const at::Tensor storage = at::empty({bytes}, like_.options().dtype(at::kByte));
        args.storage = kernels::buffer{storage.mutable_data_ptr(), storage.nbytes()};
        op.finish(kernels::build_network<T>(executor, args));
        const kernels::network<T>* last = builds_ > 0 ? &std::get<kernels::network<T>>(built_) : nullptr;
        op.finish(kernels::load_weights<T>(executor, {.network = &net, .tensors = weights, .from = last}));
        if (last == nullptr || builder.capacity() != builder_.capacity()) {
          std::tie(coords_, features_, count_) =
              std::tuple(empty_indices({builder.capacity(), 4}, like_),
                         empty_as(like_, {builder.capacity(), builder.in_channels()}), empty_indices({1}, like_));
        }
        built_ = std::move(net);
        storage_ = storage;
      });
    });
    builder_ = builder;
    tf32_ = tf32;
    ++builds_;
  }

  [[nodiscard]] at::Tensor view_of(const void* data, at::ScalarType type, at::IntArrayRef sizes) const {
    const std::int64_t offset = static_cast<const char*>(data) - static_cast<const char*>(storage_.const_data_ptr());
    const auto bytes = c10::multiply_integers(sizes) * static_cast<std::int64_t>(c10::elementSize(type));
    return storage_.narrow(0, offset, bytes).view(type).view(sizes);
  }

  template <class T>
  void copy_output(const kernels::network_output<T>& output, std::int64_t count, const at::Tensor& in_indices,
                   outputs& found) const {
    const kernels::network_rows<const T>& rows = output.rows;
    std::vector<std::int64_t> grid = {rows.grid.x, rows.grid.y, rows.grid.z};
    grid.resize(builder_.axes());
    std::vector<std::int64_t> sizes = {count, rows.channels};
    if (output.dense != nullptr) {
      sizes[0] = rows.batches;
      sizes.insert(sizes.end() - (output.layout == kernels::dense_layout::channels_last ? 1 : 0), grid.begin(),
                   grid.end());
    }
    const at::Tensor indices = output.dense != nullptr || output.level == 0 ? in_indices
                                                                            : view_of(rows.coords, at::kInt, {count, 4})
                                                                                  .narrow(1, 0, builder_.axes() + 1)
                                                                                  .clone(at::MemoryFormat::Contiguous);
    std::get<0>(found).push_back(
        view_of(output.dense != nullptr ? output.dense : rows.features, dtype_of<T>(), sizes).clone());
    std::get<1>(found).push_back(indices);
    std::get<2>(found).push_back(grid);
  }

  at::Tensor like_, storage_, coords_, features_, count_;
  kernels::network_builder builder_;
  std::variant<kernels::network<kernels::float16>, kernels::network<kernels::bfloat16>, kernels::network<float>,
               kernels::network<double>>
      built_;
  bool tf32_ = false;
  std::int64_t builds_ = 0;
};

TORCH_LIBRARY_FRAGMENT(kernels_torch, library) {
  library.class_<network>("Network")
      .def(torch::init<std::vector<std::tuple<network::words, network::numbers>>, c10::Dict<std::string, at::Tensor>,
                       at::Tensor>())
      .def("load", &network::load)
      .def("builds", &network::builds)
      .def("launch", &network::launch)
      .def("finish", &network::finish);
}

}  // namespace kernels_torch
