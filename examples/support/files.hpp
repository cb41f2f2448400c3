// Reads the examples' input files. They have no header, so a file of another kind must be told by its name or contents.
#pragma once

#include <algorithm>
#include <cctype>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace example {

[[noreturn]] inline void refuse(const std::string& path, const std::string& cause) {
  throw std::runtime_error(path + ": " + cause);
}

inline std::string lowercase_name(const std::string& path) {
  std::string name = std::filesystem::path(path).filename().string();
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
  return name;
}

/// The format that a file's name or first bytes show it to have; empty if it may be bare numbers.
inline std::string_view foreign_format(const std::string& path, std::string_view start) {
  struct format {
    std::string_view name, suffix, signature = {};
  };
  static constexpr format formats[] = {{"NumPy (.npy)", ".npy", "\x93NUMPY"},
                                       {"NumPy archive (.npz)", ".npz"},
                                       {"PLY", ".ply", "ply\n"},
                                       {"PLY", ".ply", "ply\r\n"},
                                       {"PCD", ".pcd", "# .PCD"},
                                       {"CSV", ".csv"},
                                       {"LAS", ".las", "LASF"},
                                       {"LAZ", ".laz"},
                                       {"E57", ".e57", "ASTM-E57"},
                                       {"HDF5", ".h5", "\x89HDF"},
                                       {"PyTorch", ".pt"},
                                       {"PyTorch", ".pth"},
                                       {"pickle", ".pkl"},
                                       {"gzip", ".gz"},
                                       {"zip", ".zip", "PK\3\4"},
                                       {"text", ".txt"},
                                       {"text", ".xyz"},
                                       {"OBJ", ".obj"}};
  const std::string name = lowercase_name(path);
  for (const format& kind : formats) {
    if (name.ends_with(kind.suffix) || (!kind.signature.empty() && start.starts_with(kind.signature))) return kind.name;
  }
  const auto is_text = [](unsigned char c) { return std::isprint(c) != 0 || std::isspace(c) != 0; };
  return start.find('\n') != std::string_view::npos && std::ranges::all_of(start, is_text) ? "text" : "";
}

/// The little-endian values that make up a file. `wanted` describes them, for a refusal.
template <class T>
std::vector<T> read_values(const std::string& path, const std::string& wanted) {
  std::error_code error;
  const std::uintmax_t bytes = std::filesystem::file_size(path, error);
  if (error) refuse(path, error.message());
  if (bytes == 0) refuse(path, "the file is empty");
  std::ifstream file(path, std::ios::binary);
  std::string start(std::min<std::uintmax_t>(bytes, 256), '\0');
  if (!file.read(start.data(), std::ssize(start))) refuse(path, "the file cannot be read");
  if (const std::string_view format = foreign_format(path, start); !format.empty())
    refuse(path, "the file's format is " + std::string(format) + ", but this program reads " + wanted);
  if (bytes % sizeof(T) != 0)
    refuse(path, "the file is truncated: " + std::to_string(bytes) + " bytes are not whole values of " + wanted);
  std::vector<T> values(bytes / sizeof(T));
  if (!file.seekg(0).read(reinterpret_cast<char*>(values.data()), static_cast<std::streamsize>(bytes)))
    refuse(path, "the file cannot be read");
  return values;
}

inline void require_whole_rows(const std::string& path, std::size_t values, std::size_t columns, const char* advice) {
  if (values % columns == 0) return;
  refuse(path, "the file is truncated: " + std::to_string(values) + " values are not whole rows of " +
                   std::to_string(columns) + advice);
}

inline std::vector<std::int32_t> read_voxels(const std::string& path) {
  const std::string wanted = "bare int32 rows of (batch, x, y, z), as in FILE.i32";
  auto coords = read_values<std::int32_t>(path, wanted);
  require_whole_rows(path, coords.size(), 4, "");
  bool like_floats = false;
  bool like_int64 = coords.size() % 8 == 0 && coords.size() >= 64;
  for (std::size_t i = 0; i < coords.size(); i += 2) {
    like_floats = like_floats || (i % 4 == 0 && static_cast<std::uint32_t>(coords[i]) >= 1 << 24);
    like_int64 = like_int64 && coords[i + 1] == (coords[i] < 0 ? -1 : 0);
  }
  if (like_floats && !lowercase_name(path).ends_with(".i32"))
    refuse(path, "the values look like floats, but this program reads " + wanted);
  if (like_int64) refuse(path, "the values look like int64, but this program reads " + wanted);
  return coords;
}

}  // namespace example
