// Reads a LiDAR sweep: bare rows of numbers that start with x, y and z. Such a file names neither its type nor its
// columns, so where its values put the usual ones in doubt, the user is asked.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <set>
#include <span>
#include <string>
#include <vector>

#include <kernels/core.hpp>

#include "command_line.hpp"
#include "files.hpp"

namespace example {

/// What the user has said of a sweep.
struct sweep_format {
  std::size_t columns = 0;  ///< the values of a point, or 0
  std::string type = {};    ///< float16, float32, float64, or empty
};

inline sweep_format sweep_options(command_line& given) {
  const std::vector<std::int64_t> columns = given.numbers("--columns", 1, 3, 1000);
  return {columns.empty() ? 0 : static_cast<std::size_t>(columns[0]),
          given.choice("--type", {"float16", "float32", "float64"})};
}

inline bool is_between(double value, double least, double most) {
  return std::abs(value) >= least && std::abs(value) <= most;
}

/// The low half of a float is noise, but that of two float16 is a number of an ordinary size, as 5 in 8 halves are by
/// chance. Round floats repeat a few patterns, so each counts once.
inline bool seems_float16(std::span<const float> words) {
  std::set<std::uint16_t> halves;
  for (const float word : words) {
    const auto bits = std::bit_cast<std::uint32_t>(word);
    if (bits % 256 != 0) halves.insert(static_cast<std::uint16_t>(bits));
  }
  const auto odd = std::ranges::count_if(halves, [](std::uint16_t bits) {
    return !is_between(kernels::to_compute(std::bit_cast<kernels::float16>(bits)), 0x1p-10, 0x1p10);
  });
  return 8 * odd + 16 <= std::ssize(halves);
}

/// Pairs of words are doubles of an ordinary size, whose low words are mostly no such floats. The double of a float
/// ends in 29 zeros.
inline bool seems_float64(std::span<const float> words) {
  int doubles = 0, ordinary = 0, with_a_float = 0;
  for (std::size_t i = 0; i + 1 < words.size(); i += 2) {
    const auto low = std::bit_cast<std::uint32_t>(words[i]), high = std::bit_cast<std::uint32_t>(words[i + 1]);
    const auto value = std::bit_cast<double>(std::uint64_t{high} << 32 | low);
    if (value == 0 || std::isnan(value)) continue;
    ++doubles;
    ordinary += is_between(value, 1e-9, 1e10) ? 1 : 0;
    with_a_float += low % (1U << 29) != 0 && is_between(words[i], 1e-10, 1e8) ? 1 : 0;
  }
  return doubles >= 3 && 10 * ordinary >= 9 * doubles && 5 * with_a_float < 2 * doubles;
}

/// Whether over a fifth of the positions are no distance in any usual unit, as when integers are read as floats.
inline bool has_absurd_positions(std::span<const float> words, std::size_t columns) {
  std::size_t positions = 0, absurd = 0;
  for (std::size_t i = 0; i < words.size(); ++i) {
    if (i % columns >= 3 || words[i] == 0 || !std::isfinite(words[i])) continue;
    ++positions;
    absurd += is_between(words[i], 1e-20, 1e8) ? 0 : 1;
  }
  return 5 * absurd > positions;
}

/// The first words that are not zero, from the start of a point. Sensors store empty returns as zeros.
inline std::span<const float> sample_of(std::span<const float> words, std::size_t columns) {
  const auto zeros =
      static_cast<std::size_t>(std::ranges::find_if(words, [](float x) { return x != 0; }) - words.begin());
  words = words.subspan(zeros - zeros % (2 * columns));
  return words.first(std::min<std::size_t>(words.size(), 1 << 13));
}

inline void require_float32(const std::string& path, bool holds, const char* likely) {
  if (!holds)
    refuse(path, std::string("the values seem to be ") + likely + ", and not float32; say which they are with --type");
}

/// How much values differ from those `step` later. It is least where that is the same column of the next point.
inline double unevenness(const std::vector<float>& values, std::size_t step) {
  double sum = 0, count = 0;
  for (std::size_t i = 0; i + step < std::min<std::size_t>(values.size(), 100'000); ++i, ++count) {
    const double difference = std::abs(double{values[i]} - values[i + step]);
    if (std::isfinite(difference)) sum += std::log1p(difference);
  }
  return sum / count;  // NaN for a single point, which then speaks for nothing
}

/// The values per point that a data set's file names imply. Failing that it is `usual`: KITTI's 4 unless the values
/// speak for another number, and any other only if they speak for it.
inline std::size_t columns_of(const std::string& path, const std::vector<float>& values, std::size_t usual) {
  const std::string name = lowercase_name(path);
  if (name.ends_with(".pcd.bin")) return 5;  // nuScenes
  const auto digits = [&](std::size_t first, std::size_t end) {
    return name.find_first_not_of("0123456789", first) == end;
  };
  if (name.starts_with("scene") && digits(5, 9) && name[9] == '_' && digits(10, 12))
    return 6;  // ScanNet's scene0000_00
  const auto is_clearly = [&](std::size_t one, std::size_t other) {
    return unevenness(values, one) < 0.85 * unevenness(values, other);
  };
  for (const std::size_t other : {4, 5, 3, 6, 7}) {
    if (other == usual || values.size() % other != 0) continue;
    if (is_clearly(other, usual) || (usual != 4 && !is_clearly(usual, other))) {
      refuse(path, "a point may have " + std::to_string(other) + " values, and not " + std::to_string(usual) +
                       "; say which with --columns");
    }
  }
  return usual;
}

template <class T>
std::vector<float> read_as_floats(const std::string& path, const std::string& type) {
  const auto given = read_values<T>(path, "bare " + type + " rows of (x, y, z, intensity, ...), as in KITTI's .bin");
  std::vector<float> values(given.size());
  std::ranges::transform(given, values.begin(),
                         [](T value) { return kernels::round_to<float>(kernels::to_compute(value)); });
  return values;
}

struct sweep {
  std::vector<float> values;
  std::size_t columns;
};

inline sweep read_sweep(const std::string& path, const sweep_format& format, std::size_t usual_columns = 4) {
  sweep found = {format.type == "float16"   ? read_as_floats<kernels::float16>(path, format.type)
                 : format.type == "float64" ? read_as_floats<double>(path, format.type)
                                            : read_as_floats<float>(path, "float32"),
                 format.columns};
  if (format.type.empty()) {
    require_float32(path, !seems_float64(sample_of(found.values, 1)), "float64");
    require_float32(path, !seems_float16(sample_of(found.values, 1)), "float16");
  }
  if (found.columns == 0) found.columns = columns_of(path, found.values, usual_columns);
  if (format.type.empty())
    require_float32(path, !has_absurd_positions(sample_of(found.values, found.columns), found.columns),
                    "of another type");
  require_whole_rows(path, found.values.size(), found.columns,
                     ". If a point has another number of values, or they are not float32, give --columns or --type");
  return found;
}

/// Whether the fifth and last column numbers a sensor's lasers, as in nuScenes' own files. Models that were trained on
/// those mostly take a time lag there.
inline bool has_ring_numbers(const sweep& points) {
  float largest = 0;
  for (std::size_t i = 4; points.columns == 5 && i < points.values.size(); i += 5) {
    const float value = points.values[i];
    if (value < 0 || value >= 128 || (value != std::floor(value) && !std::isnan(value))) return false;
    largest = std::fmax(largest, value);
  }
  return largest > 0;
}

/// Rows of (x, y, z, intensity).
inline std::vector<float> read_points(const std::string& path, const sweep_format& format) {
  const auto [values, columns] = read_sweep(path, format);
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
