// The bodies of network_file: from a safetensors file's metadata to a builder.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include <kernels/sparse_network/detail/file/description.hpp>
#include <kernels/sparse_network/detail/file/safetensors.hpp>

namespace kernels {
namespace detail::sparse_network {

inline status describe_json(const nlohmann::json& entry, layer_description& layer) {
  if (!entry.is_object()) return bad_file("each layer must be a JSON object");
  for (const auto& [key, value] : entry.items()) {
    if (value.is_string()) {
      layer.words[key] = value.get<std::string>();
      continue;
    }
    std::vector<double>& numbers = layer.numbers[key];
    for (const nlohmann::json& item : value.is_array() ? value : nlohmann::json::array({value})) {
      if (!item.is_number() && !item.is_boolean())
        return bad_file("the field " + in_quotes(key) + " must be a string, a number, or a list of numbers");
      numbers.push_back(item.is_number() ? item.get<double>() : item.get<bool>() ? 1 : 0);
    }
  }
  return {};
}

inline status read_layers(const std::string& text, network_builder& builder) {
  nlohmann::json layers;
  status outcome = parse_json("the list of layers", text, layers);
  if (!outcome.ok()) return outcome;
  if (!layers.is_array()) return bad_file("the layers must be a JSON list");
  if (layers.size() > max_network_layers) return bad_file("the file has more than 4096 layers");
  for (std::size_t i = 0; i < layers.size() && outcome.ok(); ++i) {
    layer_description layer;
    outcome = about("layer " + std::to_string(i), describe_json(layers[i], layer));
    if (outcome.ok()) outcome = add_described(builder, layer);
  }
  return outcome;
}

inline status read_network(safetensors& file, network_builder& builder, tensor_type& type) {
  if (const std::string& version = file.metadata["version"]; version != "1")
    return bad_file("the file has the version " + in_quotes(version) + ", but this release reads only 1",
                    errc::unsupported);
  const stored_type* element = find_type(file.metadata["dtype"]);
  if (element == nullptr || element->type > tensor_type::float64)
    return bad_file("the dtype must be F16, BF16, F32 or F64");
  type = element->type;
  const status outcome = read_layers(file.metadata["layers"], builder);
  return outcome.ok() ? check_network(builder, file.tensors) : outcome;
}

inline status read_bytes(const std::filesystem::path& path, std::vector<std::byte>& bytes) {
  std::error_code error;
  const std::uintmax_t size = std::filesystem::file_size(path, error);
  if (error) return bad_file(error.message());
  std::ifstream file(path, std::ios::binary);
  const auto read = [&](std::uintmax_t count) {
    bytes.resize(count);
    const bool done =
        !file.seekg(0).read(reinterpret_cast<char*>(bytes.data()), static_cast<std::streamsize>(count)).fail();
    return done ? status() : bad_file("the file cannot be read");
  };
  // A large file of another kind is refused before it is read.
  std::uint64_t length = 0;
  status outcome = read(std::min<std::uintmax_t>(size, 8));
  if (outcome.ok()) outcome = header_length(bytes, size, length);
  return outcome.ok() ? read(size) : outcome;
}

}  // namespace detail::sparse_network

inline status network_file::read(const std::filesystem::path& path) {
  std::vector<std::byte> bytes;
  const status outcome = detail::sparse_network::read_bytes(path, bytes);
  return outcome.ok() ? parse(std::move(bytes)) : outcome;
}

inline status network_file::parse(std::vector<std::byte> bytes) {
  using namespace detail::sparse_network;
  safetensors file;
  network_builder builder;
  tensor_type type = tensor_type::float32;
  status outcome = file.parse(bytes);
  if (!outcome.ok()) return outcome;
  if (file.metadata["format"] == "kernels.sparse_network") {
    outcome = read_network(file, builder, type);
    if (!outcome.ok()) return outcome;
  } else {
    builder = network_builder(bad_file("the file has tensors but no layers; kernels_torch.export_network writes both"));
  }
  bytes_ = std::move(bytes);
  tensors_ = std::move(file.tensors);
  builder_ = std::move(builder);
  type_ = type;
  return {};
}

}  // namespace kernels
