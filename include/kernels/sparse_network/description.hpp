// The rules of a network file, for a program that parses the file itself. docs/reference/network_file.md describes the
// format. It needs no JSON library. To have the file parsed too, use sparse_network_file.hpp, which applies these same
// rules.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <kernels/sparse_network.hpp>

namespace kernels {

/// The fields of a JSON object. Each is a string, or any number of numbers. True and false are 1 and 0, and NaN stands
/// for every other kind of value.
struct layer_description {
  std::map<std::string, std::string> words;
  std::map<std::string, std::vector<double>> numbers;
};

/// The metadata's `layers`. It is absent if they are not a list, and so is a layer that is not an object.
using layer_descriptions = std::optional<std::vector<std::optional<layer_description>>>;

/// Checks the metadata's `format`, `version` and `dtype`, and sets `type` to the last.
inline status read_network_metadata(std::map<std::string, std::string> metadata, tensor_type& type);

/// Adds one layer. Its `inputs` are the indices of the builder's tensors, of which each layer makes one.
inline status read_network_layer(const layer_description& layer, network_builder& builder);

/// Adds the layers to an empty builder, and checks the name and shape of each tensor that they need. After a failure,
/// discard the builder.
inline status read_network_layers(const layer_descriptions& layers, std::span<const named_tensor> tensors,
                                  network_builder& builder);

}  // namespace kernels

// The bodies.
#include <kernels/sparse_network/detail/file/description.hpp>

#include <kernels/detail/restore_macros.hpp>
