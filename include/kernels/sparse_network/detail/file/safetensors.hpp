// Reads the safetensors container: 8 bytes that give the header's length, a header of JSON, and the tensors' bytes.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <kernels/sparse_network/description.hpp>

namespace kernels::detail::sparse_network {

static_assert(std::endian::native == std::endian::little, "safetensors is little-endian, and is read in place");

inline constexpr std::uint64_t max_header_bytes = 8 << 20;
inline constexpr int max_nesting = 8;

struct stored_type {
  std::string_view name;
  std::uint64_t bytes;
  tensor_type type;
};

/// The types that can be read. A tensor of any other keeps its place in the file, and is `tensor_type::other`.
inline constexpr stored_type stored_types[] = {
    {"F16", 2, tensor_type::float16}, {"BF16", 2, tensor_type::bfloat16},      {"F32", 4, tensor_type::float32},
    {"F64", 8, tensor_type::float64}, {"I32", 4, tensor_type::int32},          {"I64", 8, tensor_type::int64},
    {"I8", 1, tensor_type::int8},     {"F8_E4M3", 1, tensor_type::float8_e4m3}};

inline const stored_type* find_type(std::string_view name) {
  const stored_type* found = std::ranges::find(stored_types, name, &stored_type::name);
  return found == std::end(stored_types) ? nullptr : found;
}

/// Looks before the parser does, which would first allocate every level.
inline bool nests_too_deeply(std::string_view text) {
  int depth = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size() && depth <= max_nesting; ++i) {
    if (text[i] == '"') in_string = !in_string;
    if (in_string && text[i] == '\\') ++i;
    if (!in_string) depth += (text[i] == '[' || text[i] == '{' ? 1 : 0) - (text[i] == ']' || text[i] == '}' ? 1 : 0);
  }
  return depth > max_nesting;
}

inline status parse_json(const std::string& what, std::string_view text, nlohmann::json& parsed) {
  if (nests_too_deeply(text)) return bad_file(what + " nests deeper than 8 levels");
  parsed = nlohmann::json::parse(text, nullptr, false);
  return parsed.is_discarded() ? bad_file(what + " is not valid JSON") : status();
}

/// Checks a file's first 8 bytes, or all of a shorter file, against its size.
inline status header_length(std::span<const std::byte> start, std::uint64_t file_bytes, std::uint64_t& length) {
  if (file_bytes < 8)
    return bad_file(file_bytes == 0 ? "the file is empty" : "the file is truncated: it has no header");
  const std::string_view signature(reinterpret_cast<const char*>(start.data()), 8);
  if (signature.starts_with("PK\3\4"))
    return bad_file("the file is a zip archive, as from torch.save, and not safetensors");
  if (signature == "version ") return bad_file("the file is a Git LFS pointer, and not safetensors: run git lfs pull");
  std::memcpy(&length, start.data(), 8);
  if (length > max_header_bytes)
    return bad_file("the file is not safetensors, or its header is over the limit of 8 MiB");
  return length > file_bytes - 8 ? bad_file("the file is truncated within its header") : status();
}

struct safetensors {
  std::map<std::string, std::string> metadata;
  std::vector<named_tensor> tensors;  ///< they point into the file

  status parse(std::span<const std::byte> file) {
    std::uint64_t length = 0;
    nlohmann::json header;
    status outcome = header_length(file, file.size(), length);
    if (outcome.ok())
      outcome = parse_json("the header", {reinterpret_cast<const char*>(file.data()) + 8, length}, header);
    if (!outcome.ok()) return outcome;
    if (!header.is_object()) return bad_file("the header must be a JSON object");
    const std::span<const std::byte> data = file.subspan(8 + length);
    std::vector<std::array<std::uint64_t, 3>> ranges;  // begin, end, tensor
    for (const auto& [name, entry] : header.items()) {
      outcome = name == "__metadata__" ? take_metadata(entry) : take_tensor(name, entry, data, ranges);
      if (!outcome.ok()) return outcome;
    }
    std::ranges::sort(ranges);
    std::uint64_t covered = 0;
    for (const auto& [begin, end, tensor] : ranges) {
      if (begin != covered)
        return bad_file("the tensor " + in_quotes(tensors[tensor].name) + " overlaps another, or follows a gap");
      covered = end;
    }
    return covered == data.size() ? status() : bad_file("the file has bytes after its last tensor");
  }

 private:
  status take_metadata(const nlohmann::json& entry) {
    if (!entry.is_null() && !entry.is_object()) return bad_file("the metadata must be a JSON object");
    for (const auto& [key, value] : entry.items()) {
      if (!value.is_string()) return bad_file("the metadata's " + in_quotes(key) + " must be a string");
      metadata[key] = value.get<std::string>();
    }
    return {};
  }

  static bool has_sizes(const nlohmann::json& entry, const char* key) {
    const auto is_size = [](const nlohmann::json& x) {
      return x.is_number_unsigned() && x.get<std::uint64_t>() <= INT64_MAX;
    };
    return entry.contains(key) && entry[key].is_array() && std::all_of(entry[key].begin(), entry[key].end(), is_size);
  }

  /// Saturates just beyond `most`.
  static std::uint64_t bytes_of(const stored_type& type, const std::vector<std::int64_t>& shape, std::uint64_t most) {
    std::uint64_t bytes = type.bytes;
    for (const std::uint64_t size : shape) bytes = size != 0 && bytes > most / size ? most + 1 : bytes * size;
    return bytes;
  }

  status take_tensor(const std::string& name, const nlohmann::json& entry, std::span<const std::byte> data,
                     std::vector<std::array<std::uint64_t, 3>>& ranges) {
    const std::string subject = "the tensor " + in_quotes(name);
    if (!has_sizes(entry, "shape") || !has_sizes(entry, "data_offsets") || entry["data_offsets"].size() != 2)
      return bad_file(subject + " needs a shape and two data_offsets, of whole numbers");
    if (!entry.contains("dtype") || !entry["dtype"].is_string()) return bad_file(subject + " needs a dtype");
    const stored_type* type = find_type(entry["dtype"].get<std::string>());
    const auto shape = entry["shape"].get<std::vector<std::int64_t>>();
    const auto [begin, end] = entry["data_offsets"].get<std::array<std::uint64_t, 2>>();
    if (end > data.size()) return bad_file("the file is truncated: " + subject + " ends beyond it");
    if (begin > end || (type != nullptr && end - begin != bytes_of(*type, shape, data.size())))
      return bad_file(subject + " has data_offsets that do not fit its shape");
    ranges.push_back({begin, end, tensors.size()});
    tensors.push_back({name, type != nullptr ? type->type : tensor_type::other, shape, data.data() + begin});
    return {};
  }
};

}  // namespace kernels::detail::sparse_network
