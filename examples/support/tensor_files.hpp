// The tensors that sparse_infer reads and writes, as safetensors files.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <functional>
#include <nlohmann/json.hpp>
#include <numeric>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include <kernels/sparse_network_file.hpp>

#include "files.hpp"

namespace example {

inline kernels::network_file read_safetensors(const std::string& path) {
  kernels::network_file file;
  if (const kernels::status outcome = file.read(path); !outcome.ok()) refuse(path, outcome.message());
  return file;
}

/// Null if there is none.
inline const kernels::named_tensor* find_tensor(const kernels::network_file& file, const std::string& name) {
  const auto found = std::ranges::find(file.tensors(), name, &kernels::named_tensor::name);
  return found == file.tensors().end() ? nullptr : &*found;
}

/// A tensor's values, of any type that the library names. Doubles hold every int32 exactly.
inline std::vector<double> values_of(const std::string& path, const kernels::named_tensor& tensor) {
  const auto read = [&]<class T>() {
    const bool empty = std::ranges::find(tensor.shape, 0) != tensor.shape.end();
    std::vector<double> values(
        empty ? 0 : std::reduce(tensor.shape.begin(), tensor.shape.end(), std::size_t{1}, std::multiplies()));
    for (std::size_t i = 0; i < values.size(); ++i) {
      T value;
      std::memcpy(&value, static_cast<const std::byte*>(tensor.data) + i * sizeof(T), sizeof(T));
      if constexpr (std::is_integral_v<T>) {
        values[i] = static_cast<double>(value);
      } else {
        values[i] = kernels::to_compute(value);
      }
    }
    return values;
  };
  using enum kernels::tensor_type;
  if (tensor.type == int8 || tensor.type == float8_e4m3 || tensor.type == other)
    refuse(path, tensor.name + " must be floating-point, int32 or int64");
  if (tensor.type == int32) return read.template operator()<std::int32_t>();
  if (tensor.type == int64) return read.template operator()<std::int64_t>();
  return kernels::with_element_type(tensor.type, read);
}

class tensor_writer {
 public:
  explicit tensor_writer(std::string path) : path_(std::move(path)) {}

  template <class T>
  void add(const std::string& name, const std::vector<std::int64_t>& shape, const std::vector<T>& values) {
    if (header_.contains(name) || name == "__metadata__") refuse(path_, "two tensors would have the name " + name);
    const char* dtype = "I32";
    if constexpr (kernels::element<T>)
      dtype = std::array{"F16", "BF16", "F32", "F64"}[static_cast<int>(kernels::tensor_type_of<T>)];
    const std::size_t begin = data_.size();
    data_.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T));
    header_[name] = {{"dtype", dtype}, {"shape", shape}, {"data_offsets", {begin, data_.size()}}};
  }

  void write() const {
    std::string text = header_.dump();
    text.append(7 - (text.size() + 7) % 8, ' ');  // so that the data is aligned
    const std::uint64_t length = text.size();
    // An earlier result stays until this one is whole.
    const std::string partial = path_ + ".partial";
    std::ofstream file(partial, std::ios::binary);
    file.write(reinterpret_cast<const char*>(&length), sizeof(length)) << text << data_;
    file.close();
    std::error_code error;
    if (file) std::filesystem::rename(partial, path_, error);
    if (file && !error) return;
    std::filesystem::remove(partial, error);
    refuse(path_, "the file cannot be written");
  }

 private:
  std::string path_, data_;
  nlohmann::json header_ = nlohmann::json::object();
};

}  // namespace example
