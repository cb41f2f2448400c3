// Reads a network file, or the tensors of any safetensors file. docs/reference/network_file.md describes the format.
//
// This is the only header that needs nlohmann/json, 3.11 or later. In CMake, also link nlohmann_json::nlohmann_json.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <cstddef>
#include <filesystem>
#include <span>
#include <vector>

#include <kernels/sparse_network.hpp>

namespace kernels {

/// It holds the file's bytes, which its tensors point into. It can be moved. After a failure it is as it was.
class network_file {
 public:
  network_file() = default;
  network_file(network_file&&) = default;
  network_file& operator=(network_file&&) = default;

  /// Checks the whole file, with the name and shape of each tensor that its layers need.
  status read(const std::filesystem::path& path);

  /// The same, for a file that is in memory.
  status parse(std::vector<std::byte> bytes);

  /// The layers, at the size that was saved. For a file of tensors alone, it holds an error that says so.
  [[nodiscard]] const network_builder& builder() const { return builder_; }

  /// The element type that the network was saved in; see with_element_type. It can be built in any.
  [[nodiscard]] tensor_type type() const { return type_; }

  /// In weight_layout::native, if the file has layers.
  [[nodiscard]] std::span<const named_tensor> tensors() const { return tensors_; }

 private:
  std::vector<std::byte> bytes_;
  std::vector<named_tensor> tensors_;
  network_builder builder_{{errc::invalid_argument, "file", {"no network file has been read"}}};
  tensor_type type_ = tensor_type::float32;
};

}  // namespace kernels

// The bodies.
#include <kernels/sparse_network/detail/file/file.hpp>

#include <kernels/detail/restore_macros.hpp>
