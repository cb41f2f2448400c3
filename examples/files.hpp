// Reads the examples' input files. They have no header, so a file of another kind must be told by its name or contents.
#pragma once

#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstdint>
#include <cstdio>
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

/// The little-endian values of 4 bytes that make up a file. `wanted` describes them, for a refusal.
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
  if (bytes % 4 != 0) refuse(path, "the file is truncated: " + std::to_string(bytes) + " bytes are not whole values");
  std::vector<T> values(bytes / 4);
  if (!file.seekg(0).read(reinterpret_cast<char*>(values.data()), static_cast<std::streamsize>(bytes)))
    refuse(path, "the file cannot be read");
  return values;
}

inline void require_whole_rows(const std::string& path, std::size_t values, std::size_t columns, const char* advice) {
  if (values % columns == 0) return;
  refuse(path, "the file is truncated: " + std::to_string(4 * values) + " bytes are not whole rows of " +
                   std::to_string(4 * columns) + advice);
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

/// How much values differ from those `step` later. It is least where that is the same column of the next point.
inline double unevenness(const std::vector<float>& values, std::size_t step) {
  double sum = 0;
  const std::size_t count = std::min<std::size_t>(values.size() - 8, 100'000);
  for (std::size_t i = 0; i < count; ++i) {
    const double difference = std::abs(double{values[i]} - values[i + step]);
    if (std::isfinite(difference)) sum += std::log1p(difference);
  }
  return sum;
}

/// The floats per point that a data set's file names imply. Failing that it is `usual`, unless the values say
/// otherwise.
inline std::size_t columns_of(const std::string& path, const std::vector<float>& values, std::size_t usual) {
  const std::string name = lowercase_name(path);
  if (name.ends_with(".pcd.bin")) return 5;  // nuScenes
  const auto digits = [&](std::size_t first, std::size_t end) {
    return name.find_first_not_of("0123456789", first) == end;
  };
  if (name.starts_with("scene") && digits(5, 9) && name[9] == '_' && digits(10, 12))
    return 6;  // ScanNet's scene0000_00
  for (const std::size_t other : {3, 4, 5, 6, 7}) {
    if (usual <= 8 && values.size() >= 256 && values.size() % other == 0 &&
        unevenness(values, other) < 0.85 * unevenness(values, usual)) {
      refuse(path, "a point seems to have " + std::to_string(other) + " floats, not " + std::to_string(usual) +
                       "; say which with --columns");
    }
  }
  return usual;
}

/// The values of a sweep. If `columns`, the floats per point, is 0, it is found out.
inline std::vector<float> read_sweep(const std::string& path, std::size_t& columns, std::size_t usual = 4) {
  auto values = read_values<float>(path, "bare float32 rows of (x, y, z, intensity, ...), as in KITTI's .bin");
  if (columns == 0) columns = columns_of(path, values, usual);
  require_whole_rows(path, values.size(), columns, ". If a point has another number of floats, give --columns");
  return values;
}

/// Rows of (x, y, z, intensity), from a file with `columns` floats per point, or 0 if that is not known.
inline std::vector<float> read_points(const std::string& path, std::size_t columns) {
  const std::vector<float> values = read_sweep(path, columns);
  std::vector<float> points;
  float brightest = 0;
  for (std::size_t i = 0; i < values.size(); i += columns) {
    points.insert(points.end(), {values[i], values[i + 1], values[i + 2], columns > 3 ? values[i + 3] : 0});
    if (std::isinf(points.back())) refuse(path, "point " + std::to_string(i / columns) + " has the intensity inf");
    brightest = std::fmax(brightest, std::abs(points.back()));
  }
  std::printf("%s: read %zu points of %zu floats; the first %s\n", path.c_str(), points.size() / 4, columns,
              columns > 3 ? "four are x, y, z and intensity" : "three are x, y and z");
  // Larger inputs could overflow a network in fp16.
  if (constexpr float most = 255; brightest > most) {
    std::printf("Intensities reach %g, and are scaled to at most %g\n", brightest, most);
    for (std::size_t i = 3; i < points.size(); i += 4) points[i] *= most / brightest;
  }
  return points;
}

}  // namespace example
