// Finds an operation's tensors by name, checks them, and converts them to what its kernel reads.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <unordered_map>
#include <vector>

#include <kernels/detail/host/codes.hpp>
#include <kernels/neighbor_map/detail/validate.hpp>
#include <kernels/sparse_conv/detail/fold/channel_affine.hpp>
#include <kernels/sparse_network/detail/passes/fuse.hpp>
#include <kernels/sparse_network/tensors.hpp>

namespace kernels::detail::sparse_network {

struct affine_source {
  std::string name;
  std::optional<double> eps;  ///< of a BatchNorm
  std::optional<bool> bias = true;

  bool operator==(const affine_source&) const = default;
};

/// The tensors of one operation. A bias and any number of BatchNorms fold into one scale and one shift.
struct weight_source {
  std::string name = {};         ///< empty if nothing is multiplied
  std::int64_t in_channels = 0;  ///< of a group
  std::int64_t out_channels = 0, taps = 1, groups = 1;
  std::int64_t padding = 0;               ///< zeros after each tap's inputs
  std::vector<std::int64_t> kernel = {};  ///< empty for a linear layer
  bool upwards = false;                   ///< transposed or inverse
  bool pointwise = false;                 ///< one tap, one group, and no stride
  std::optional<bool> bias = false;
  std::vector<affine_source> affines = {};
  tensor_type code_type = tensor_type::other;  ///< of a layer in 8 bits

  weight_source(const graph& net, const operation& launch, int result, std::span<const std::int64_t> stored_channels)
      : out_channels(net.nodes[result].channels) {
    for (const int index : launch.affines) {
      const node& layer = net.nodes[index];
      affines.push_back(
          {layer.name, layer.kind == layer_kind::batch_norm ? std::optional(layer.number) : std::nullopt});
    }
    if (launch.head == none) return;
    const node& head = net.nodes[launch.head];
    if (head.kind == layer_kind::layer_norm && !head.name.empty()) affines.push_back({head.name, {}, head.bias});
    if (!head.multiplies()) return;
    name = head.name;
    bias = head.bias;
    groups = head.groups;
    code_type = code_type_of(head.precision);
    in_channels = net.nodes[head.inputs[0]].channels / groups;
    if (!stored_channels.empty()) padding = stored_channels[head.inputs[0]] - groups * in_channels;
    if (head.kind == layer_kind::linear) return;
    const voxel_map& map = net.maps[head.map];
    const conv_window& window = map.window;
    for (int axis = 0; axis < net.levels[map.in].axes; ++axis) kernel.push_back(window.kernel.*size_axes[axis]);
    taps = neighbor_map::tap_count(window.kernel);
    upwards = map.kind == map_kind::inverse || window.transposed;
    pointwise = taps == 1 && groups == 1 && same(window.stride, {1, 1, 1});
  }

  bool operator==(const weight_source&) const = default;

  [[nodiscard]] std::int64_t weights() const { return out_channels * taps * (in_channels + padding); }
  [[nodiscard]] bool is_quantized() const { return code_type != tensor_type::other; }
  [[nodiscard]] std::int64_t weight_bytes(int element_bytes) const {
    return weights() * (is_quantized() ? 1 : element_bytes);
  }
  [[nodiscard]] bool has_scale() const { return !affines.empty() || is_quantized(); }
  [[nodiscard]] bool has_shift() const { return has_scale() || bias.value_or(true); }

  [[nodiscard]] std::vector<std::int64_t> shape_in(weight_layout layout) const {
    if (is_quantized()) layout = weight_layout::native;
    std::vector<std::int64_t> shape = {out_channels, in_channels};
    if (layout == weight_layout::pytorch && upwards) shape = {in_channels * groups, out_channels / groups};
    shape.insert(layout == weight_layout::pytorch ? shape.end() : shape.begin() + 1, kernel.begin(), kernel.end());
    return shape;
  }

  /// The elements from one output of a group, one tap and one input to the next. Groups lie one after another.
  [[nodiscard]] std::array<std::int64_t, 3> steps_in(weight_layout layout) const {
    if (layout == weight_layout::spconv && pointwise) return {1, 0, out_channels};
    if (layout != weight_layout::pytorch) return {taps * in_channels, in_channels, 1};
    if (upwards) return {taps, 1, out_channels / groups * taps};
    return {in_channels * taps, 1, taps};
  }

  /// tensor_type::other for a tensor of any floating-point type.
  [[nodiscard]] tensor_type type_of(const std::string& tensor) const {
    return is_quantized() && tensor == name + ".weight" ? code_type : tensor_type::other;
  }

  /// Calls use(name, shape, whether it must exist) for each tensor. For a bias that must not exist, `shape` is empty.
  template <class Use>
  void for_each_tensor(weight_layout layout, Use use) const {
    const std::vector<std::int64_t> per_channel = {out_channels};
    const auto use_bias = [&](const std::string& owner, std::optional<bool> exists) {
      use(owner + ".bias", exists == false ? std::vector<std::int64_t>() : per_channel, exists == true);
    };
    if (!name.empty()) {
      use(name + ".weight", shape_in(layout), true);
      use_bias(name, bias);
    }
    if (is_quantized()) {
      use(name + ".weight_scale", per_channel, true);
      use(name + ".input_scale", std::vector{in_channels}, true);
    }
    for (const affine_source& affine : affines) {
      use(affine.name + ".weight", per_channel, true);
      use_bias(affine.name, affine.bias);
      if (!affine.eps) continue;
      for (const char* field : {".running_mean", ".running_var"}) use(affine.name + field, per_channel, true);
    }
  }
};

/// One for each operation. `stored_channels` is by node, and counts an input's padding.
inline std::vector<weight_source> weight_sources(const graph& net, const fused_graph& fused,
                                                 std::span<const std::int64_t> stored_channels = {}) {
  std::vector<weight_source> sources;
  for (int i = 0; i < std::ssize(fused.operations); ++i) {
    if (const std::optional<operation>& launch = fused.operations[i])
      sources.emplace_back(net, *launch, i, stored_channels);
  }
  return sources;
}

inline std::string to_string(std::span<const std::int64_t> shape) {
  std::string text = "[";
  for (const std::int64_t size : shape) text.append(text.size() > 1 ? ", " : "").append(std::to_string(size));
  return text + "]";
}

inline status bad_tensor(const std::string& name, const std::string& cause) {
  return {errc::invalid_argument, "tensors", {"the tensor ", in_quotes(name).c_str(), " ", cause.c_str()}};
}

template <class From>
From element_at(const named_tensor& tensor, std::int64_t index) {
  From value;
  std::memcpy(&value, static_cast<const std::byte*>(tensor.data) + index * sizeof(From), sizeof(From));
  return value;
}

class weight_reader {
 public:
  weight_reader(std::span<const named_tensor> tensors, weight_layout layout) : layout_(layout) {
    for (const named_tensor& tensor : tensors) {
      if (!by_name_.emplace(tensor.name, &tensor).second) repeated_ = &tensor;
    }
  }

  /// Checks all but the values. The other members rely on this.
  status check(std::span<const weight_source> sources) const {
    status first = repeated_ != nullptr ? bad_tensor(repeated_->name, "is given twice") : status();
    for (const weight_source& source : sources) {
      source.for_each_tensor(layout_, [&](const std::string& name, const auto& shape, bool required) {
        if (first.ok()) first = check(name, shape, required, source.type_of(name));
      });
    }
    return first;
  }

  /// `target` holds zeros beforehand.
  template <class T>
  status read_weights(const weight_source& source, T* target) const {
    const named_tensor& tensor = *by_name_.at(source.name + ".weight");
    const std::array<std::int64_t, 3> steps = source.steps_in(layout_);
    const std::int64_t group_outs = source.out_channels / source.groups;
    const std::int64_t group_weights = group_outs * source.taps * source.in_channels;
    const bool finite = with_element_type(tensor.type, [&]<class From>() {
      bool all = true;
      for (std::int64_t row = 0; row < source.out_channels * source.taps; ++row, target += source.padding) {
        const std::int64_t output = row / source.taps;
        const std::int64_t first =
            output / group_outs * group_weights + output % group_outs * steps[0] + row % source.taps * steps[1];
        for (std::int64_t c = 0; c < source.in_channels; ++c, ++target) {
          const auto value = element_at<From>(tensor, first + c * steps[2]);
          if constexpr (std::is_same_v<From, format_t<T>>) {
            *target = bit_cast<T>(value);
          } else {
            *target = round_to<T>(to_compute(value));
          }
          all = all && is_finite(to_compute(*target));
        }
      }
      return all;
    });
    return finite ? status() : bad_tensor(tensor.name, "has a value that is not finite in the network's type");
  }

  status read_codes(const weight_source& source, code* target) const {
    const named_tensor& tensor = *by_name_.at(source.name + ".weight");
    std::memcpy(target, tensor.data, static_cast<std::size_t>(source.weights()));
    const auto is_nan = [&](code value) { return is_nan_code(source.code_type, value); };
    return std::any_of(target, target + source.weights(), is_nan) ? bad_tensor(tensor.name, "has a NaN") : status();
  }

  /// `scales` holds zeros, or what another reader of those channels has put there.
  status read_input_scales(const weight_source& source, float* scales, float* factors) const {
    const named_tensor& tensor = *by_name_.at(source.name + ".input_scale");
    for (std::int64_t c = 0; c < source.in_channels; ++c) {
      const auto scale = static_cast<float>(value_of(tensor, c));
      if (!is_finite(scale) || scale < std::numeric_limits<float>::min())
        return bad_tensor(tensor.name, "has a value that is not positive and finite");
      if (scales[c] != 0 && scales[c] != scale)
        return bad_tensor(tensor.name, "differs from that of another layer that reads the same channels");
      scales[c] = scale;
      factors[c] = 1 / scale;
    }
    return {};
  }

  /// `scale` may be null.
  template <class Compute>
  status read_epilogue(const weight_source& source, Compute* scale, Compute* shift) const {
    const named_tensor* bias = source.name.empty() ? nullptr : find(source.name + ".bias");
    const named_tensor* weight_scale = source.is_quantized() ? find(source.name + ".weight_scale") : nullptr;
    std::vector<std::array<const named_tensor*, 4>> found;
    found.reserve(source.affines.size());
    for (const affine_source& affine : source.affines) {
      found.push_back({find(affine.name + ".weight"), find(affine.name + ".bias"), find(affine.name + ".running_mean"),
                       find(affine.name + ".running_var")});
    }
    for (std::int64_t c = 0; c < source.out_channels; ++c) {
      sparse_conv::channel_affine folded = {.shift = bias != nullptr ? value_of(*bias, c) : 0};
      const auto is_usable = [&] {
        return is_finite(round_to<Compute>(folded.scale)) && is_finite(round_to<Compute>(folded.shift));
      };
      if (!is_usable()) return bad_tensor(source.name + ".bias", "has a value that is not finite");
      if (weight_scale != nullptr) folded.scale = value_of(*weight_scale, c);
      if (!is_usable()) return bad_tensor(source.name + ".weight_scale", "has a value that is not finite");
      for (std::size_t i = 0; i < found.size(); ++i) {
        const affine_source& affine = source.affines[i];
        const auto [gains, offsets, means, variances] = found[i];
        if (affine.eps) folded.normalise(value_of(*means, c), value_of(*variances, c), *affine.eps);
        folded.multiply_and_add(value_of(*gains, c), offsets != nullptr ? value_of(*offsets, c) : 0);
        if (!is_usable()) return bad_tensor(affine.name + ".*", "gives a scale or a shift that is not finite");
      }
      if (scale != nullptr) scale[c] = static_cast<Compute>(folded.scale);
      shift[c] = static_cast<Compute>(folded.shift);
    }
    return {};
  }

  /// Null if there is none.
  [[nodiscard]] const named_tensor* find(const std::string& name) const {
    const auto found = by_name_.find(name);
    return found == by_name_.end() ? nullptr : found->second;
  }

 private:
  /// Names the given tensor that shares the most with `name` at its two ends, and of those the shortest. A wrapper's
  /// prefix, such as "module.", is the usual difference.
  [[nodiscard]] std::string nearest_to(std::string_view name) const {
    const auto distance = [&](std::string_view other) {
      const auto front = std::ranges::mismatch(name, other).in1 - name.begin();
      const auto back = std::mismatch(name.rbegin(), name.rend(), other.rbegin(), other.rend()).first - name.rbegin();
      return std::tuple(-std::min({front + back, std::ssize(name), std::ssize(other)}), other.size(), other);
    };
    const auto nearest = std::ranges::min_element(by_name_, {}, [&](const auto& each) { return distance(each.first); });
    return nearest == by_name_.end() ? "" : "; the nearest is " + in_quotes(nearest->second->name);
  }

  status check(const std::string& name, const std::vector<std::int64_t>& shape, bool required,
               tensor_type codes) const {
    const named_tensor* found = find(name);
    if (found == nullptr) return required ? bad_tensor(name, "is missing" + nearest_to(name)) : status();
    const named_tensor& tensor = *found;
    if (shape.empty()) return bad_tensor(name, "is given, but its layer has no bias");
    if (is_code_type(codes) && tensor.type != codes)
      return bad_tensor(name,
                        codes == tensor_type::int8 ? "must be int8, as its layer is" : "must be e4m3, as its layer is");
    if (!is_code_type(codes) && (tensor.type < tensor_type::float16 || tensor.type > tensor_type::float64))
      return bad_tensor(name, "must be float16, bfloat16, float32 or float64");
    if (tensor.shape != shape)
      return bad_tensor(name, "must be " + to_string(shape) + ", not " + to_string(tensor.shape));
    return tensor.data != nullptr ? status() : bad_tensor(name, "has no data");
  }

  static double value_of(const named_tensor& tensor, std::int64_t index) {
    return with_element_type(tensor.type,
                             [&]<class From>() -> double { return to_compute(element_at<From>(tensor, index)); });
  }

  std::unordered_map<std::string_view, const named_tensor*> by_name_;
  const named_tensor* repeated_ = nullptr;
  weight_layout layout_;
};

}  // namespace kernels::detail::sparse_network
