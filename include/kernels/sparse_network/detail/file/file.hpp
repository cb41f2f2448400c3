// The bodies of network_file: from a safetensors file's metadata to a builder.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include <kernels/sparse_network/detail/file/safetensors.hpp>

namespace kernels {
namespace detail::sparse_network {

inline std::optional<layer_description> describe_json(const nlohmann::json& entry) {
  if (!entry.is_object()) return {};
  layer_description layer;
  for (const auto& [key, value] : entry.items()) {
    if (value.is_string()) {
      layer.words[key] = value.get<std::string>();
      continue;
    }
    std::vector<double>& numbers = layer.numbers[key];
    for (const nlohmann::json& item : value.is_array() ? value : nlohmann::json::array({value}))
      numbers.push_back(item.is_number()    ? item.get<double>()
                        : item.is_boolean() ? (item.get<bool>() ? 1 : 0)
                                            : std::nan(""));
  }
  return layer;
}

inline status read_layers(safetensors& file, network_builder& builder) {
  nlohmann::json list;
  if (const status outcome = parse_json("the list of layers", file.metadata["layers"], list); !outcome.ok())
    return outcome;
  layer_descriptions layers;
  if (list.is_array()) {
    // One more than the limit is enough to be refused.
    layers.emplace(std::min<std::size_t>(list.size(), max_network_layers + 1));
    for (std::size_t i = 0; i < layers->size(); ++i) (*layers)[i] = describe_json(list[i]);
  }
  return read_network_layers(layers, file.tensors, builder);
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
  outcome = read_network_metadata(file.metadata, type);
  if (outcome.ok()) outcome = read_layers(file, builder);
  if (!outcome.ok() && file.metadata["format"] == network_format) return outcome;
  if (!outcome.ok()) builder = network_builder(outcome);  // a file of tensors alone
  bytes_ = std::move(bytes);
  tensors_ = std::move(file.tensors);
  builder_ = std::move(builder);
  type_ = type;
  return {};
}

}  // namespace kernels
