// The bodies of description.hpp: from a layer's fields to the builder's call for it.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <kernels/sparse_network/description.hpp>

namespace kernels {
namespace detail::sparse_network {

inline constexpr std::string_view network_format = "kernels.sparse_network";

inline status bad_file(const std::string& cause, errc code = errc::invalid_argument) {
  return {code, "file", {cause.c_str()}};
}

/// Takes fields from a description, and keeps the first complaint.
class field_reader {
 public:
  field_reader(const layer_description& layer, const network_builder& builder) : layer_(layer), builder_(builder) {
    for (const auto& [key, values] : layer.numbers) {
      require(std::ranges::none_of(values, [](double x) { return std::isnan(x); }), key,
              "must be a string, a number, or a list of numbers");
    }
  }

  [[nodiscard]] bool has(const std::string& key) const {
    return layer_.words.contains(key) || layer_.numbers.contains(key);
  }

  std::string word(const std::string& key) { return take(layer_.words, key, "must be a string"); }

  /// The word's place in `choices`.
  template <std::size_t Size>
  int choice(const std::string& key, const std::array<std::string_view, Size>& choices) {
    const std::string given = word(key);
    const auto found = std::ranges::find(choices, given);
    require(found != choices.end(), key, "is " + in_quotes(given) + ", which is unknown");
    return static_cast<int>(found - choices.begin());
  }

  /// Has at least `least` numbers, even after a complaint.
  std::vector<double> reals(const std::string& key, std::size_t least, std::size_t most) {
    std::vector<double> values = take(layer_.numbers, key, "must be a number, or a list of them");
    const std::string counts = std::to_string(least) + (most > least ? " to " + std::to_string(most) : "");
    require(values.size() >= least && values.size() <= most, key,
            "must have " + counts + (most > 1 ? " numbers" : " number"));
    require(std::ranges::all_of(values, [](double x) { return std::abs(x) < 0x1p53; }), key, "is out of range");
    return ok() ? values : std::vector<double>(least);
  }

  std::vector<std::int64_t> integers(const std::string& key, std::size_t least, std::size_t most) {
    std::vector<std::int64_t> values;
    for (const double value : reals(key, least, most)) {
      require(value == std::floor(value), key, "must be whole");
      values.push_back(static_cast<std::int64_t>(value));
    }
    return values;
  }

  double real(const std::string& key) { return reals(key, 1, 1)[0]; }
  integer number(const std::string& key) { return integers(key, 1, 1)[0]; }
  integer optional_number(const std::string& key) { return has(key) ? number(key) : integer(); }

  bool flag(const std::string& key) {
    const double value = real(key);
    require(value == 0 || value == 1, key, "must be true or false");
    return value == 1;
  }

  bool optional_flag(const std::string& key) { return has(key) && flag(key); }

  size3 sizes(const std::string& key, std::size_t least, std::size_t most) {
    size3 all;
    for (int axis = 0; const std::int64_t size : integers(key, least, most)) all.*size_axes[axis++] = size;
    return all;
  }

  /// Of the voxels of the layer's first input, which has been taken.
  [[nodiscard]] std::size_t axes() const { return builder_.axes(builder_.level_of(first_input_)); }

  size3 per_axis(const std::string& key) { return sizes(key, axes(), axes()); }

  point3 point(const std::string& key) {
    const std::vector<double> values = reals(key, 3, 3);
    return {static_cast<float>(values[0]), static_cast<float>(values[1]), static_cast<float>(values[2])};
  }

  std::vector<network_tensor> inputs(std::size_t least, std::size_t most) {
    std::vector<network_tensor> tensors;
    for (const std::int64_t index : integers("inputs", least, most))
      tensors.push_back({static_cast<int>(std::clamp<std::int64_t>(index, -1, max_network_layers))});
    first_input_ = tensors[0];
    return tensors;
  }

  network_tensor input() { return inputs(1, 1)[0]; }

  [[nodiscard]] bool ok() const { return status_.ok(); }

  /// A field that nothing took might have changed the result, so it is refused.
  status finish() {
    for (const auto& field : layer_.words) require(taken_.contains(field.first), field.first, "is unknown");
    for (const auto& field : layer_.numbers) require(taken_.contains(field.first), field.first, "is unknown");
    return status_;
  }

  void require(bool holds, const std::string& key, const std::string& rule) {
    if (ok() && !holds)
      status_ = status(errc::invalid_argument, "layers", {"the field ", in_quotes(key).c_str(), " ", rule.c_str()});
  }

 private:
  template <class Value>
  Value take(const std::map<std::string, Value>& fields, const std::string& key, const char* rule) {
    taken_.insert(key);
    require(has(key), key, "is missing");
    const auto found = fields.find(key);
    require(found != fields.end(), key, rule);
    return found != fields.end() ? found->second : Value();
  }

  const layer_description& layer_;
  const network_builder& builder_;
  network_tensor first_input_;
  std::set<std::string> taken_;
  status status_;
};

inline void describe_input(network_builder& builder, field_reader& fields) {
  fields.require(builder.in_channels() == 0, "op", "is input, which must be the first layer");
  if (fields.has("axes")) {
    builder.input(
        {.channels = fields.number("channels"), .capacity = fields.number("capacity"), .axes = fields.number("axes")});
    return;
  }
  const input_layer layer = {.channels = fields.number("channels"),
                             .grid = fields.sizes("grid", 1, 3),
                             .capacity = fields.number("capacity"),
                             .batches = fields.number("batches"),
                             .fixed_grid = fields.optional_flag("fixed_grid"),
                             .fixed_batches = fields.optional_flag("fixed_batches"),
                             .grid_margin = fields.has("grid_margin") ? fields.sizes("grid_margin", 1, 3) : size3{},
                             .reads_batches = fields.optional_flag("reads_batches"),
                             .sorted_batches = fields.optional_flag("sorted_batches")};
  if (!fields.has("cell_size")) {
    builder.input(layer);
    return;
  }
  builder.voxelize(layer, {.capacity = fields.optional_number("points"),
                           .position = fields.sizes("position", 3, 3),
                           .origin = fields.point("origin"),
                           .cell_size = fields.point("cell_size"),
                           .cells = fields.has("cells") ? fields.sizes("cells", 3, 3) : size3{}});
}

/// Sets a window if the layer has a stride, and else a submanifold kernel.
template <class Layer>
Layer with_window(Layer layer, field_reader& fields) {
  layer.kernel = fields.per_axis("kernel");
  layer.dilation = fields.per_axis("dilation");
  if (!fields.has("stride")) return layer;
  layer.window = conv_window{.kernel = layer.kernel,
                             .stride = fields.per_axis("stride"),
                             .padding = fields.per_axis("padding"),
                             .dilation = layer.dilation};
  layer.capacity = fields.optional_number("capacity");
  static constexpr std::array<std::string_view, 4> outputs = {"reached", "coarser", "same", "parent"};
  if (fields.has("onto")) layer.onto = static_cast<window_outputs>(fields.choice("onto", outputs));
  if constexpr (requires { layer.output_padding; }) {
    layer.window.transposed = fields.optional_flag("transposed");
    if (layer.window.transposed && layer.onto == window_outputs::reached)
      layer.output_padding = fields.per_axis("output_padding");
  }
  return layer;
}

inline void describe_join(network_builder& builder, field_reader& fields) {
  const std::vector<network_tensor> tensors = fields.inputs(1, max_joined_tensors);
  const std::size_t axes = fields.axes();
  const std::vector<std::int64_t> scales = fields.integers("scales", tensors.size() * axes, tensors.size() * axes);
  std::vector<scaled_rows> parts(tensors.size());
  for (std::size_t i = 0; i < parts.size(); ++i) {
    parts[i].tensor = tensors[i];
    for (std::size_t axis = 0; axis < axes; ++axis) parts[i].scale.*size_axes[axis] = scales[i * axes + axis];
  }
  builder.join_rows(parts);
}

inline void describe(network_builder& builder, field_reader& fields) {
  static constexpr std::array<std::string_view, 26> ops = {
      "input",     "conv",       "inverse_conv", "linear",         "max_pool",       "average_pool", "batch_norm",
      "affine",    "add",        "activation",   "concat",         "dense",          "output",       "layer_norm",
      "rms_norm",  "product",    "sigmoid",      "tanh",           "slice_channels", "sum_channels", "repeat_channels",
      "join_rows", "merge_rows", "global_max",   "global_average", "broadcast"};
  static constexpr std::array<std::string_view, 5> functions = {"none", "relu", "leaky_relu", "silu", "gelu"};
  static constexpr std::array<std::string_view, 3> precisions = {"full", "int8", "fp8"};
  const int chosen = fields.choice("op", ops);
  if (!fields.ok()) return;
  const std::string_view op = ops[chosen];
  const auto multiplying = [&] {
    return conv_layer{
        .name = fields.word("name"),
        .out_channels = fields.number("out_channels"),
        .bias = fields.flag("bias"),
        .groups = fields.has("groups") ? fields.number("groups") : integer(1),
        .precision = static_cast<precision>(fields.has("precision") ? fields.choice("precision", precisions) : 0)};
  };
  if (op == "input") return describe_input(builder, fields);
  if (op == "concat") return void(builder.concat(fields.inputs(1, max_joined_tensors)));
  if (op == "join_rows") return describe_join(builder, fields);
  if (op == "broadcast") {
    const std::vector<network_tensor> both = fields.inputs(2, 2);
    return void(builder.broadcast(both[0], builder.level_of(both[1])));
  }
  if (op == "add" || op == "product") {
    const std::vector<network_tensor> terms = fields.inputs(2, 2);
    return void(op == "add" ? builder.add(terms[0], terms[1]) : builder.product(terms[0], terms[1]));
  }
  const network_tensor x = fields.input();
  if (op == "conv") builder.conv(x, with_window(multiplying(), fields));
  if (op == "inverse_conv") builder.inverse_conv(x, multiplying());
  if (op == "linear") builder.linear(x, multiplying());
  if (op.ends_with("_pool")) {
    const pooling kind = op == "max_pool" ? pooling::max : pooling::average;
    builder.pool(x, with_window(pool_layer{.name = fields.word("name"), .kind = kind}, fields));
  }
  if (op == "batch_norm") {
    const std::string name = fields.word("name");
    builder.batch_norm(x, name, fields.real("eps"));
  }
  if (op == "layer_norm" || op == "rms_norm") {
    builder.layer_norm(x, {.name = fields.word("name"),
                           .kind = op == "rms_norm" ? layer_norm_kind::rms : layer_norm_kind::layer,
                           .eps = fields.real("eps"),
                           .bias = fields.flag("bias")});
  }
  if (op == "affine") builder.affine(x, fields.word("name"));
  if (op == "activation") {
    const auto function = static_cast<activation>(fields.choice("function", functions));
    builder.activate(x, function, function == activation::leaky_relu ? fields.real("slope") : 0);
  }
  if (op == "sigmoid") builder.sigmoid(x);
  if (op == "tanh") builder.tanh(x);
  if (op == "slice_channels") {
    const integer first = fields.number("first");
    builder.slice_channels(x, first, fields.number("out_channels"));
  }
  if (op == "sum_channels") builder.sum_channels(x, fields.number("out_channels"));
  if (op == "repeat_channels") builder.repeat_channels(x, fields.number("out_channels"));
  if (op == "merge_rows")
    builder.merge_rows(x, {.axes = fields.sizes("axes", 1, 3), .capacity = fields.optional_number("capacity")});
  if (op.starts_with("global_")) builder.global_pool(x, op == "global_max" ? pooling::max : pooling::average);
  if (op == "dense") {
    const size3 order = fields.has("axis_order") ? fields.per_axis("axis_order") : size3{0, 1, 2};
    builder.dense(x, fields.flag("channels_last") ? dense_layout::channels_last : dense_layout::channels_first, order);
  }
  if (op == "output") builder.output(x, fields.word("name"));
}

}  // namespace detail::sparse_network

inline status read_network_metadata(std::map<std::string, std::string> metadata, tensor_type& type) {
  using namespace detail::sparse_network;
  if (metadata["format"] != network_format)
    return bad_file("the file has tensors but no layers; kernels_torch.export_network writes both");
  if (const std::string& version = metadata["version"]; version != "1" && version != "2")
    return bad_file("the file has the version " + in_quotes(version) + ", but this release reads only 1 and 2",
                    errc::unsupported);
  constexpr std::array<std::string_view, 4> names = {"F16", "BF16", "F32", "F64"};  // in the order of tensor_type
  const auto found = std::ranges::find(names, metadata["dtype"]) - names.begin();
  if (found == std::ssize(names)) return bad_file("the dtype must be F16, BF16, F32 or F64");
  type = static_cast<tensor_type>(found);
  return {};
}

inline status read_network_layer(const layer_description& layer, network_builder& builder) {
  detail::sparse_network::field_reader fields(layer, builder);
  describe(builder, fields);
  const status outcome = fields.finish();
  return outcome.ok() ? builder.result() : outcome;
}

inline status read_network_layers(const layer_descriptions& layers, std::span<const named_tensor> tensors,
                                  network_builder& builder) {
  using namespace detail::sparse_network;
  if (!layers) return bad_file("the layers must be a JSON list");
  if (layers->size() > max_network_layers) return bad_file("the file has more than 4096 layers");
  for (std::size_t i = 0; i < layers->size(); ++i) {
    const std::optional<layer_description>& layer = (*layers)[i];
    const status outcome = layer ? read_network_layer(*layer, builder) : bad_file("each layer must be a JSON object");
    if (!outcome.ok()) return about("layer " + std::to_string(i), outcome);
  }
  return check_network(builder, tensors);
}

}  // namespace kernels
