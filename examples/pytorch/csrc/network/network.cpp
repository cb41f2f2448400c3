// A C++ network for kernels_torch.freeze and load_network: it owns the storage, and builds again when that must grow.
#include "captured_work.hpp"
#include "layers.hpp"

namespace kernels_torch {

class network : public torch::CustomClassHolder {
 public:
  /// The values, the indices and the sizes of each output, and last the input's sizes. Those are its batches and grid.
  using outputs = std::tuple<std::vector<at::Tensor>, std::vector<at::Tensor>, std::vector<std::vector<std::int64_t>>>;

  static void check_metadata(const words& metadata) {
    kernels::tensor_type type = {};
    const kernels::status outcome = kernels::read_network_metadata(as_map(metadata), type);
    TORCH_CHECK_VALUE(outcome.ok(), outcome.message());
  }

  /// `like` gives the device and the element type.
  network(const described_layers& layers, const named_weights& weights, const at::Tensor& like) : like_(like) {
    const operation op("network", like_);
    op.require(like.is_cpu() || like.is_cuda(), "the device must be the CPU or a CUDA GPU, but is ", like.device());
    const described_network given(op, layers, weights);
    build(op, given.builder, false, given.tensors);
  }

  /// Builds again if the input needs another grid, more room or far less. The outputs are copies, and complete on
  /// return. A tensor without a grid has no `batch_size`, and its outputs' sizes mean nothing.
  outputs run(const at::Tensor& indices, const at::Tensor& features, std::optional<std::int64_t> batch_size,
              const std::vector<std::int64_t>& shape, bool tf32, bool may_capture) {
    const operation op("network", like_);
    const cells given(op, "indices", indices);
    const std::int64_t rows = given.rows();
    require_fitting_voxels(op, builder_, given, batch_size.has_value());
    op.require_device("features", features);
    TORCH_CHECK_TYPE(features.is_floating_point(), "network: features must be floating-point, but is ",
                     features.dtype());
    op.require(features.sizes() == at::IntArrayRef{rows, builder_.in_channels()}, "features must have shape [", rows,
               ", ", builder_.in_channels(), "], but has ", features.sizes());
    const kernels::size3 grid =
        builder_.reads_grid() || !batch_size ? builder_.grid() : given.per_axis("spatial_shape", shape);
    const std::int64_t batches =
        builder_.reads_batches() ? builder_.batches() : batch_size.value_or(builder_.batches());
    const bool wastes = storage_.nbytes() > spare_bytes && 4 * kernels::capacity_for(rows) < builder_.capacity();
    const bool fits = rows <= builder_.capacity() && !wastes;
    if (!fits || sizes_of(batches, grid, 3) != sizes_of(builder_.batches(), builder_.grid(), 3) || tf32 != tf32_) {
      kernels::network_builder resized = builder_;
      resized.resize(
          {.grid = grid, .batches = batches, .capacity = fits ? builder_.capacity() : kernels::capacity_for(rows)});
      build(op, resized, tf32);
    }
    outputs found;
    kernels::network_report report;
    while (true) {
      with_executor(like_, [&](const auto& executor) {
        std::visit(
            [&](auto& net) {
              launch(op, executor, net, given, features, may_capture);
              found = collect(op, executor, net, indices, report);
            },
            built_);
      });
      if (!report.overflow) break;
      kernels::network_builder grown = builder_;
      grown.make_room(report);
      build(op, grown, tf32_);
    }
    for (const kernels::level_report& level : report.levels) {
      if (level.rows.dropped == 0) continue;
      op.require(builder_.has_grid(), level.name, " must not reach a cell beyond int32");
      op.require(level.level != 0, level.rows.dropped, " of ", rows, " rows are outside the batch_size ", batches,
                 " or the spatial_shape ", at::IntArrayRef(shape),
                 ", so dense() or global pooling has no cell for them");
      op.require(level.kind == kernels::level_kind::window, level.name, " has ", level.rows.dropped,
                 " rows that are outside the spatial_shape or the batches");
      TORCH_WARN(level.name, " left out ", level.rows.dropped,
                 " rows that are outside the spatial_shape or the batches");
    }
    return found;
  }

 private:
  static constexpr std::size_t spare_bytes = std::size_t{256}
                                             << 20;  ///< up to this, building again is not worth its time

  /// The first build takes `weights`, and a later one those of the last. After an error, the last one still stands.
  void build(const operation& op, const kernels::network_builder& builder, bool tf32,
             const std::vector<kernels::named_tensor>& weights = {}) {
    op.with_type("the network's type", like_, [&]<class T>() {
      with_executor(like_, [&](const auto& executor) {
        kernels::network<T> net;
        kernels::build_network_args<T> args = {
            .builder = &builder, .network = &net, .allow_tf32 = tf32, .keep_what_fits = true};
        const auto bytes = static_cast<std::int64_t>(kernels::network_bytes<T>(executor, args));
        const at::Tensor storage = at::empty({bytes}, like_.options().dtype(at::kByte));
        args.storage = kernels::buffer{storage.mutable_data_ptr(), storage.nbytes()};
        op.finish(kernels::build_network<T>(executor, args));
        const kernels::network<T>* last = storage_.defined() ? &std::get<kernels::network<T>>(built_) : nullptr;
        op.finish(kernels::load_weights<T>(executor, {.network = &net, .tensors = weights, .from = last}));
        rest_ = captured_work();
        built_ = std::move(net);
        storage_ = storage;
      });
    });
    builder_ = builder;
    tf32_ = tf32;
  }

  template <class Executor, class T>
  void launch(const operation& op, const Executor& executor, kernels::network<T>& net, const cells& given,
              const at::Tensor& features, bool may_capture) {
    const T* values = op.converted<const T>("features", features, features.sizes());
    op.finish(kernels::network_forward<T>(executor, {.network = &net,
                                                     .rows = given.rows(),
                                                     .coords = given.data(),
                                                     .features = values,
                                                     .part = kernels::network_part::input}));
    const auto rest = [&](const Executor& on) {
      return kernels::network_forward<T>(on, {.network = &net, .part = kernels::network_part::rest});
    };
    if constexpr (std::is_same_v<Executor, kernels::compiled_gpu>) {
      rest_.run(op, executor, may_capture, rest);
    } else {
      op.finish(rest(executor));
    }
  }

  /// Outputs whose rows are known are copied before the wait for the report, while the GPU is still at work.
  template <class Executor, class T>
  outputs collect(const operation& op, const Executor& executor, const kernels::network<T>& net,
                  const at::Tensor& in_indices, kernels::network_report& report) const {
    const auto is_known = [](const auto& output) { return output.dense != nullptr || output.level == 0; };
    std::vector<at::Tensor> values, indices(net.outputs().size(), in_indices);
    std::vector<std::vector<std::int64_t>> grids;
    for (const kernels::network_output<T>& output : net.outputs()) {
      values.push_back(is_known(output) ? values_of(output, in_indices.size(0)) : at::Tensor());
    }
    op.finish(kernels::read_network_report<T>(executor, {.network = &net, .report = &report}));
    for (const kernels::network_output<T>& output : net.outputs())
      grids.push_back(sizes_of(report.levels[output.level].batches, report.levels[output.level].grid, output.axes));
    grids.push_back(sizes_of(report.levels[0].batches, report.levels[0].grid, builder_.axes()));
    if (report.overflow || std::ranges::all_of(net.outputs(), is_known)) return {values, indices, grids};
    for (std::size_t i = 0; const kernels::network_output<T>& output : net.outputs()) {
      if (const std::int64_t count = report.levels[output.level].rows.count; !is_known(output)) {
        values[i] = values_of(output, count);
        indices[i] =
            view_of(output.rows.coords, {count, 4}).narrow(1, 0, output.axes + 1).clone(at::MemoryFormat::Contiguous);
      }
      ++i;
    }
    // The next pass may be on another stream.
    if (like_.is_cuda()) c10::cuda::getCurrentCUDAStream(like_.device().index()).synchronize();
    return {values, indices, grids};
  }

  template <class Value>
  [[nodiscard]] at::Tensor view_of(const Value* data, at::IntArrayRef sizes) const {
    const std::int64_t offset =
        reinterpret_cast<const char*>(data) - static_cast<const char*>(storage_.const_data_ptr());
    const auto bytes = c10::multiply_integers(sizes) * static_cast<std::int64_t>(sizeof(Value));
    return storage_.narrow(0, offset, bytes).view(dtype_of<Value>()).view(sizes);
  }

  static std::vector<std::int64_t> sizes_of(std::int64_t batches, kernels::size3 grid, int axes) {
    std::vector<std::int64_t> sizes = {batches, grid.x, grid.y, grid.z};
    sizes.resize(1 + axes);
    return sizes;
  }

  template <class T>
  [[nodiscard]] at::Tensor values_of(const kernels::network_output<T>& output, std::int64_t count) const {
    return view_of(output.data(), shape_of(output, output.dense != nullptr, count)).clone();
  }

  at::Tensor like_, storage_;
  kernels::network_builder builder_;
  of_any_type<kernels::network> built_;
  bool tf32_ = false;
  captured_work rest_;  ///< all of a pass but its input
};

TORCH_LIBRARY_FRAGMENT(kernels_torch, library) {
  library.class_<network>("Network")
      .def(torch::init<described_layers, named_weights, at::Tensor>())
      .def_static("check_metadata", &network::check_metadata)
      .def_static("capacity_for", &kernels::capacity_for)
      .def("run", &network::run);
}

}  // namespace kernels_torch
