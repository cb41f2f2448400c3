// A part of a compiled model, as a C++ network at exact sizes. kernels_torch/capture/_backend/_part.py describes it.
#include <ATen/ops/empty_like.h>
#include <torch/csrc/autograd/graph_task.h>

#include <mutex>

#include "shared_maps.hpp"

namespace kernels_torch {

/// What a backward pass needs. It is attached to a token, which autograd saves and frees.
struct waiting_pass {
  of_any_type<kernels::network_pass> pass;
  tensors kept, parameters;
  std::vector<c10::Storage> outputs;
  std::vector<std::vector<std::int64_t>> input_shapes;
  at::Tensor like;
};

class model_part : public torch::CustomClassHolder {
 public:
  using integers = std::vector<std::int64_t>;
  using flags = c10::List<bool>;

  /// Each of `levels` is empty for a root, is -1 for a root without a grid, has the layer that makes it, or has its
  /// parent and a window. Each of `maps` has its kind, its two levels and a window. A window is whether it is
  /// transposed, and for each axis the kernel, stride, padding, dilation and output padding. `orders` has each
  /// parameter's kernels::weight_order. `momenta` names the BatchNorms that use the batch's statistics.
  model_part(std::int64_t axes, const std::vector<integers>& levels, const std::vector<integers>& maps,
             const std::vector<layer_fields>& layers, const std::vector<std::string>& names, const integers& orders,
             const c10::Dict<std::string, double>& momenta, bool tf32)
      : tf32_(tf32), levels_(levels.size()) {
    for (std::size_t i = 0; i < levels.size(); ++i) {
      if (!is_root(levels[i])) continue;
      kernels::input_layer root = {.capacity = 1};
      const auto on = [&](int axis) { return axis < axes ? kernels::integer(1) : kernels::integer(); };
      if (levels[i].empty()) {
        root.grid = {on(0), on(1), on(2)};
      } else {
        root.axes = axes;
      }
      roots_.push_back(levels_[i] = builder_.voxels(root).index);
    }
    add_layers(layers, levels);
    for (std::int64_t i = 0; i < std::ssize(levels); ++i) levels_[i] = level_for(levels, i);
    for (const integers& map : maps)
      maps_.push_back({static_cast<kernels::map_kind>(map[0]), levels_[map[1]], levels_[map[2]],
                       level_layer_of(std::span(map).subspan(3)).window});
    std::map<std::string, integers> shapes;
    for (const kernels::named_tensor& tensor : kernels::network_tensors(builder_, layout))
      shapes[tensor.name] = tensor.shape;
    for (std::size_t i = 0; i < names.size(); ++i)
      parameters_.push_back(
          {.name = names[i], .shape = shapes.at(names[i]), .order = static_cast<kernels::weight_order>(orders[i])});
    for (const auto& norm : momenta) norms_.push_back({norm.key(), kernels::norm_statistics::batch, norm.value()});
  }

  /// The outputs, then the `shared` tensors, and last the token. It is empty if the pass is left to PyTorch's
  /// operators, which have their own ways with a level of under two rows, with voxels outside the grid, and with a CUDA
  /// graph.
  ///
  /// Each of `sizes` is a level, its batches and a grid of three axes. `given` has a map's number for each two of
  /// `handles`: its source and its handle. Each two of `shared` say what to hand back, and of which level or map.
  /// `wanted` says which of the inputs and the parameters need a gradient.
  tensors forward(const tensors& roots, const integers& sizes, const integers& given, const tensors& handles,
                  const tensors& inputs, const tensors& parameters, const flags& wanted, const integers& shared) {
    const operation op("compiled model", inputs[0]);
    if (work_queue(inputs[0].device()).capture != 0) return {};
    const std::scoped_lock lock(mutex_);
    const auto state = std::make_shared<waiting_pass>();
    state->like = empty_as(inputs[0], {0});
    state->parameters = parameters;
    std::map<std::int64_t, held_level> held;
    std::vector<kernels::sparse_level> voxels;
    for (std::size_t i = 0; i < roots.size(); ++i) {
      op.require_device("indices", roots[i]);
      const held_level& own = held.emplace(roots_[i], root_level(op, roots[i])).first->second;
      voxels.push_back(own.voxels());
      set_sizes(voxels.back(), roots_[i], sizes);
      state->kept.push_back(own.coords);
    }
    const std::vector<kernels::network_map> maps = given_maps(op, given, handles, sizes, *state, held);
    const bool trains = !norms_.empty() || std::ranges::any_of(wanted.vec(), std::identity());

    tensors results;
    op.with_type("features", inputs[0], [&]<class T>() {
      with_executor(inputs[0], [&](const auto& executor) {
        kernels::network<T>& net = network_for<T>(op, executor, trains);
        bind(op, executor, net, parameters, wanted, {});
        kernels::network_pass<T>& pass = state->pass.emplace<kernels::network_pass<T>>();
        kernels::count_network_args<T> count = {.network = &net, .pass = &pass, .levels = voxels, .maps = maps};
        for (std::size_t i = 0; i < shared.size(); i += 2)
          count.share_maps = count.share_maps || shared[i] >= map_neighbors;
        count.scratch = as_buffer(bytes_like(inputs[0], kernels::counting_bytes<T>(executor, count), results));
        const kernels::status counted = kernels::count_network_rows<T>(executor, count);
        results.clear();
        if (counted.code() == kernels::errc::cuda_error) op.finish(counted);
        if (!counted.ok() || !has_sizes(pass.levels(), sizes)) return;
        results = run(op, executor, net, pass, inputs, *state);
        hand_back(shared_maps(op, pass.levels(), pass.maps(), state->kept, std::move(held)), shared, results);
        results.push_back(attach(at::empty({0}), state));
      });
    });
    return results;
  }

  /// The gradients of the inputs and the parameters.
  std::vector<optional_tensor> backward(const at::Tensor& token, const std::vector<optional_tensor>& d_outputs,
                                        const flags& wanted) {
    const auto state = attached<waiting_pass>(token);
    TORCH_CHECK(state != nullptr,
                "a compiled model's activations cannot be copied by saved-tensor hooks, such as "
                "save_on_cpu with pin_memory");
    const operation op("compiled model", state->like);
    const std::scoped_lock lock(mutex_);
    const std::size_t inputs = state->input_shapes.size();
    std::vector<optional_tensor> found(wanted.size());
    for (std::size_t i = 0; i < found.size(); ++i) {
      if (wanted[i])
        found[i] =
            i < inputs ? empty_as(state->like, state->input_shapes[i]) : at::empty_like(state->parameters[i - inputs]);
    }
    op.with_type("features", state->like, [&]<class T>() {
      with_executor(state->like, [&](const auto& executor) {
        kernels::network<T>& net = network_for<T>(op, executor, true);
        auto& pass = std::get<kernels::network_pass<T>>(state->pass);
        bind(op, executor, net, state->parameters, wanted, found);
        tensors held;
        std::vector<const T*> given;
        std::vector<T*> d_inputs;
        for (const optional_tensor& each : d_outputs) {
          const bool is_usable =
              each && each->is_contiguous() && reinterpret_cast<std::uintptr_t>(each->const_data_ptr()) % 16 == 0;
          const at::Tensor& own = held.emplace_back(!each       ? at::Tensor()
                                                    : is_usable ? *each
                                                                : each->clone(at::MemoryFormat::Contiguous));
          given.push_back(each ? op.data<const T>("the gradient", own, own.sizes()) : nullptr);
        }
        for (const optional_tensor& each : std::span(found).first(inputs))
          d_inputs.push_back(each ? static_cast<T*>(each->mutable_data_ptr()) : nullptr);
        const std::size_t scratch = torch::autograd::get_current_graph_task_keep_graph() ? pass.bytes() : 0;
        op.finish(
            kernels::network_backward<T>(executor, {.network = &net,
                                                    .d_outputs = given,
                                                    .d_inputs = d_inputs,
                                                    .pass = &pass,
                                                    .scratch = as_buffer(bytes_like(state->like, scratch, held))}));
      });
    });
    return found;
  }

 private:
  /// A one-tap convolution's weights are then [in, out], and a linear layer's [out, in].
  static constexpr kernels::weight_layout layout = kernels::weight_layout::spconv;
  enum sharing : std::uint8_t { level_handle, level_coords, map_neighbors, map_handle };

  static constexpr std::size_t sizes_length = 5;

  static bool is_root(std::span<const std::int64_t> level) { return level.empty() || level[0] < 0; }

  static kernels::level_layer level_layer_of(std::span<const std::int64_t> window) {
    const std::size_t axes = window.size() / 5;
    const auto field = [&](std::size_t i, std::int64_t missing) {
      const auto on = [&](std::size_t axis) { return axis < axes ? window[1 + i * axes + axis] : missing; };
      return kernels::size3{on(0), on(1), on(2)};
    };
    return {.window = {.kernel = field(0, 1),
                       .stride = field(1, 1),
                       .padding = field(2, 0),
                       .dilation = field(3, 1),
                       .transposed = window[0] != 0},
            .output_padding = field(4, 0)};
  }

  /// The builder's number for one of Python's levels. The layer that makes it, if one does, must have been added.
  int level_for(const std::vector<integers>& levels, std::int64_t index) {
    const std::span<const std::int64_t> own = levels[index];
    if (is_root(own)) return levels_[index];
    if (own.size() == 1) return builder_.level_of({static_cast<int>(own[0])}).index;
    return builder_.voxels({level_for(levels, own[0])}, level_layer_of(own.subspan(1))).index;
  }

  /// An input names its level and its channels. The rest are as in a network file.
  void add_layers(const std::vector<layer_fields>& layers, const std::vector<integers>& levels) {
    std::vector<bool> is_dense;
    for (const layer_fields& fields : layers) {
      kernels::layer_description layer = description_of(fields);
      const std::string kind = layer.words["op"];
      const auto number = [&](const char* key) { return static_cast<std::int64_t>(layer.numbers.at(key)[0]); };
      is_dense.push_back(kind == "dense");
      if (kind == "output") dense_outputs_.push_back(is_dense[number("inputs")]);
      if (kind == "input") {
        inputs_.emplace_back(level_for(levels, number("level")), number("channels"));
        builder_.input_on({inputs_.back().first}, inputs_.back().second);
      }
      const kernels::status outcome =
          kind == "input" ? builder_.result() : kernels::read_network_layer(layer, builder_);
      TORCH_CHECK_VALUE(outcome.ok(), outcome.message());
    }
  }

  /// Features stand for a level on which no layer has a map. Nothing reads its coordinates.
  static held_level root_level(const operation& op, const at::Tensor& root) {
    if (root.is_floating_point()) return {allocate({root.size(0), 4}, root.options().dtype(at::kInt)), true};
    return level_of(root, cells(op, "indices", root));
  }

  static const at::Tensor& bytes_like(const at::Tensor& like, std::size_t bytes, tensors& owner) {
    return owner.emplace_back(allocate({static_cast<std::int64_t>(bytes)}, like.options().dtype(at::kByte)));
  }
  static kernels::buffer as_buffer(const at::Tensor& bytes) { return {bytes.mutable_data_ptr(), bytes.nbytes()}; }

  /// From the first entry for that level, if it has one.
  void set_sizes(kernels::sparse_level& voxels, std::int64_t level, const integers& sizes) const {
    for (auto entry = std::span(sizes); !entry.empty(); entry = entry.subspan(sizes_length)) {
      if (levels_[entry[0]] != level) continue;
      voxels.batches = entry[1];
      voxels.grid = {entry[2], entry[3], entry[4]};
      return;
    }
  }

  [[nodiscard]] bool has_sizes(std::span<const kernels::sparse_level> levels, const integers& sizes) const {
    for (auto entry = std::span(sizes); !entry.empty(); entry = entry.subspan(sizes_length)) {
      const kernels::sparse_level& own = levels[levels_[entry[0]]];
      if (own.batches != entry[1] || own.grid.x != entry[2] || own.grid.y != entry[3] || own.grid.z != entry[4])
        return false;
    }
    return std::ranges::all_of(levels_,
                               [&](int level) { return levels[level].rows > 1 || builder_.axes({level}) == 0; });
  }

  std::vector<kernels::network_map> given_maps(const operation& op, const integers& given, const tensors& handles,
                                               const integers& sizes, waiting_pass& state,
                                               std::map<std::int64_t, held_level>& held) const {
    std::vector<kernels::network_map> maps;
    for (std::size_t i = 0; i < given.size(); ++i) {
      auto map = map_of_handle(op, handles[2 * i], handles[2 * i + 1], state.kept);
      if (!map) continue;
      const named_map& name = maps_[given[i]];
      const auto own = attached<held_map>(handles[2 * i + 1]);
      set_sizes(map->links.in, name.in, sizes);
      set_sizes(map->links.out, name.out, sizes);
      if (name.kind == kernels::map_kind::strided) held.emplace(name.out, held_level{own->out_coords, true});
      state.kept.push_back(own->repeats.first_rows);
      maps.push_back(*map);
    }
    return maps;
  }

  template <class T, class Executor>
  kernels::network<T>& network_for(const operation& op, const Executor& executor, bool trains) {
    auto& slot = networks_[trains ? 1 : 0];
    if (!slot) {
      kernels::network<T> made;
      op.finish(kernels::build_network<T>(
          executor, {.builder = &builder_, .network = &made, .allow_tf32 = tf32_, .training = trains, .exact = true}));
      slot.emplace(std::move(made));
    }
    return std::get<kernels::network<T>>(*slot);
  }

  /// Without `gradients`, they are deferred.
  template <class T, class Executor>
  void bind(const operation& op, const Executor& executor, kernels::network<T>& net, const tensors& values,
            const flags& wanted, std::span<const optional_tensor> gradients) {
    bool of_inputs = false;
    for (std::size_t i = 0; i < inputs_.size(); ++i) of_inputs = of_inputs || wanted[i];
    for (std::size_t i = 0; i < values.size(); ++i) {
      kernels::network_parameter& own = parameters_[i];
      op.require_device(own.name.c_str(), values[i]);
      op.require(values[i].is_non_overlapping_and_dense() && values[i].numel() == c10::multiply_integers(own.shape),
                 own.name, " has changed its shape or its strides");
      const optional_tensor gradient = gradients.empty() ? std::nullopt : gradients[inputs_.size() + i];
      own.type = type_of(values[i]);
      own.value = const_cast<void*>(values[i].const_data_ptr());
      own.gradient = gradient ? gradient->mutable_data_ptr() : nullptr;
      own.defers_gradient = gradients.empty() && wanted[inputs_.size() + i];
    }
    op.finish(kernels::bind_parameters<T>(executor, {.network = &net,
                                                     .parameters = parameters_,
                                                     .layout = layout,
                                                     .statistics = kernels::norm_statistics::running,
                                                     .norms = norms_,
                                                     .input_gradients = of_inputs}));
  }

  template <class T, class Executor>
  tensors run(const operation& op, const Executor& executor, kernels::network<T>& net, kernels::network_pass<T>& pass,
              const tensors& inputs, waiting_pass& state) const {
    std::vector<const T*> features;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const auto& [level, channels] = inputs_[i];
      features.push_back(op.packed<const T>(
          "features", inputs[i], state.input_shapes.emplace_back(integers{pass.levels()[level].rows, channels})));
    }
    tensors results;
    std::vector<T*> outputs;
    for (const kernels::network_output<T>& output : pass.outputs()) {
      const integers shape = shape_of(output, dense_outputs_[results.size()], output.rows.capacity);
      outputs.push_back(static_cast<T*>(results.emplace_back(empty_as(inputs[0], shape)).mutable_data_ptr()));
      state.outputs.push_back(results.back().storage());
    }
    const c10::InferenceMode off(false);  // autograd may later save a map that is in these
    const kernels::buffer storage = as_buffer(bytes_like(inputs[0], pass.bytes(), state.kept));
    const kernels::buffer map_storage = as_buffer(bytes_like(inputs[0], pass.map_bytes(), state.kept));
    op.finish(kernels::network_forward<T>(executor, {.network = &net,
                                                     .inputs = features,
                                                     .pass = &pass,
                                                     .storage = storage,
                                                     .map_storage = map_storage,
                                                     .outputs = outputs}));
    return results;
  }

  /// A map's neighbours come before its handle.
  void hand_back(shared_maps made, const integers& shared, tensors& results) const {
    const c10::InferenceMode off(false);
    at::Tensor handle;
    for (std::size_t i = 0; i < shared.size(); i += 2) {
      const std::int64_t what = shared[i], index = shared[i + 1];
      if (what == level_handle || what == level_coords) {
        const held_level& own = made.level(levels_[index]);
        const int axes = builder_.axes({levels_[index]});
        results.push_back(what == level_handle ? handle_of(own, axes)
                                               : own.coords.narrow(1, 0, axes + 1).clone(at::MemoryFormat::Contiguous));
        continue;
      }
      const bool follows_neighbors =
          what == map_handle && i > 0 && shared[i - 2] == map_neighbors && shared[i - 1] == index;
      at::Tensor neighbors;
      if (!follows_neighbors) std::tie(neighbors, handle) = made.map(maps_[index], what == map_neighbors);
      results.push_back(what == map_neighbors ? neighbors : handle);
    }
  }

  bool tf32_;
  kernels::network_builder builder_;
  std::vector<int> levels_;  ///< the builder's number for each of Python's
  integers roots_;
  std::vector<named_map> maps_;
  std::vector<std::pair<int, std::int64_t>> inputs_;  ///< the level and the channels of each
  std::vector<bool> dense_outputs_;
  std::vector<kernels::network_parameter> parameters_;
  std::vector<kernels::norm_mode> norms_;
  std::array<std::optional<of_any_type<kernels::network>>, 2> networks_;  ///< for inference, and for training
  std::mutex mutex_;                                                      ///< a backward pass has a thread of its own
};

TORCH_LIBRARY_FRAGMENT(kernels_torch, library) {
  using lists = std::vector<model_part::integers>;
  library.class_<model_part>("Part")
      .def(torch::init<std::int64_t, lists, lists, std::vector<layer_fields>, std::vector<std::string>,
                       model_part::integers, c10::Dict<std::string, double>, bool>())
      .def("forward", &model_part::forward)
      .def("backward", &model_part::backward);
}

}  // namespace kernels_torch
