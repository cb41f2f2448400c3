// Argument validation that all families and executors share.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <string_view>

#include <kernels/core.hpp>
#include <kernels/detail/math.hpp>

namespace kernels::detail {

inline std::array<char, 24> decimal(std::int64_t value) {
  std::array<char, 24> text{};
  std::snprintf(text.data(), text.size(), "%lld", static_cast<long long>(value));
  return text;
}

/// "list[index].field", cut to fit.
inline std::array<char, 48> item_name(const char* list, std::int64_t index, const char* field) {
  std::array<char, 48> text{};
  join(text, {list, "[", decimal(index).data(), "].", field});
  return text;
}

/// Looks at the bits, since -ffast-math lets a compiler assume the answer.
inline bool is_finite(double value) { return (bit_cast<std::uint64_t>(value) >> 52 & 0x7ffU) != 0x7ffU; }

/// A row-major matrix, in elements. A stride of 0 means packed rows.
struct extent {
  std::int64_t rows = 1, cols = 1, stride = 0;
};

inline std::int64_t row_stride(std::int64_t stride, std::int64_t cols) { return stride == 0 ? cols : stride; }

/// The names of the arrays that a written one may coincide with, element for element.
using aliases = std::array<std::string_view, 3>;

/// The bytes of one array argument.
struct region {
  const char* name = "";
  std::uintptr_t begin = 0;
  std::uint64_t span = 0, row_bytes = 0, pitch = 0;
  bool written = false;
  aliases may_be = {};

  [[nodiscard]] bool coincides_with(const region& other) const {
    return begin == other.begin && span == other.span && row_bytes == other.row_bytes && pitch == other.pitch;
  }

  /// Whether two arrays share a byte. That is exact for column slices of one matrix; arrays of different pitch are
  /// taken to overlap if their ranges of addresses do.
  [[nodiscard]] bool overlaps(const region& other) const {
    const region& low = begin <= other.begin ? *this : other;
    const region& high = begin <= other.begin ? other : *this;
    if (high.begin - low.begin >= low.span) return false;
    if (low.pitch != high.pitch) return true;
    const std::uint64_t column = (high.begin - low.begin) % low.pitch;
    return column < low.row_bytes || column + high.row_bytes > low.pitch;
  }
};

/// Collects the rules of one call and keeps the first that is broken. State the sizes first: once a rule is
/// broken the later ones are not evaluated, so they may rely on the earlier ones.
class checker {
 public:
  static constexpr int max_arrays = 25;

  explicit checker(const char* call) : call_(call) {}

  [[nodiscard]] bool ok() const { return status_.ok(); }
  [[nodiscard]] const char* call() const { return call_; }
  status result() const { return status_; }

  KERNELS_OUT_OF_LINE void fail(errc code, const char* name, const char* rule, const char* more = "") {
    if (!ok()) return;
    const auto qualified = item_name(list_ != nullptr ? list_ : "", index_, name);
    if (list_ != nullptr && !names_call_array(name)) name = qualified.data();
    status_ = status(code, name, {call_, ": ", name, " ", rule, more});
  }

  /// Applies `rules` to one item of a list, whose fields are then named "list[index].field". Its arrays are checked
  /// against each other and the call's own, and then forgotten.
  template <class Rules>
  void item(const char* list, std::int64_t index, Rules rules) {
    list_ = list;
    index_ = index;
    call_arrays_ = count_;
    rules();
    count_ = call_arrays_;
    list_ = nullptr;
  }

  void require(bool holds, const char* name, const char* rule, errc code = errc::invalid_argument) {
    if (!holds) fail(code, name, rule);
  }

  KERNELS_OUT_OF_LINE void size(const char* name, std::int64_t value, std::int64_t least = 0,
                                std::int64_t most = INT64_MAX) {
    require(value != integer::unset, name, "is required");
    if (value < least) fail(errc::invalid_argument, name, "must be at least ", decimal(least).data());
    if (value > most) fail(errc::invalid_argument, name, "must be at most ", decimal(most).data());
  }

  /// `last` is the enum's last enumerator.
  template <class Enum>
  void enumerator(const char* name, Enum value, Enum last) {
    require(value >= Enum{} && value <= last, name, "is not one of its enumerators");
  }

  void finite(const char* name, double value) { require(is_finite(value), name, "must be finite"); }

  void not_negative(const char* name, double value) {
    finite(name, value);
    require(value >= 0, name, "must not be negative");
  }

  void stride(const char* name, std::int64_t value, std::int64_t cols) {
    require(value == 0 || value >= cols, name, "must be 0 (packed) or at least the length of a row");
  }

  template <class T>
  void reads(const char* name, const T* data, extent shape) {
    add({.name = name}, data, shape, sizeof(T), alignof(T));
  }

  template <class T>
  void writes(const char* name, T* data, extent shape, aliases may_be = {}) {
    add({.name = name, .written = true, .may_be = may_be}, data, shape, sizeof(T), alignof(T));
  }

  template <class T>
  void reads_optional(const char* name, const T* data, extent shape) {
    if (data != nullptr) reads(name, data, shape);
  }

  template <class T>
  void writes_optional(const char* name, T* data, extent shape, aliases may_be = {}) {
    if (data != nullptr) writes(name, data, shape, may_be);
  }

  /// Workspace or storage, of which the call writes the first `needed` bytes.
  void scratch(const char* name, buffer given, std::size_t needed) {
    const auto bytes = static_cast<std::int64_t>(needed);
    if (given.bytes < needed)
      fail(errc::workspace_too_small, name, "is too small; bytes needed: ", decimal(bytes).data());
    writes(name, static_cast<std::byte*>(given.data), {.cols = bytes});
  }

 private:
  [[nodiscard]] bool names_call_array(const char* name) const {
    return std::any_of(arrays_.begin(), arrays_.begin() + call_arrays_,
                       [&](const region& array) { return array.name == name; });
  }

  KERNELS_OUT_OF_LINE void add(region array, const void* data, extent shape, std::int64_t element_bytes,
                               std::size_t alignment) {
    if (!ok() || shape.rows == 0 || shape.cols == 0) return;
    const std::int64_t most = INT64_MAX / element_bytes;
    const std::int64_t stride = row_stride(shape.stride, shape.cols);
    require(stride <= most / shape.rows, array.name, "is too large: its size in bytes overflows");
    require(data != nullptr, array.name, "must not be null");
    require(is_aligned(data, alignment), array.name, "must be aligned to its element type");
    require(count_ < arrays_.size(), array.name, "is one array more than a call can check", errc::unsupported);
    if (!ok()) return;

    array.begin = reinterpret_cast<std::uintptr_t>(data);
    array.row_bytes = static_cast<std::uint64_t>(shape.cols * element_bytes);
    array.pitch = static_cast<std::uint64_t>(stride * element_bytes);
    array.span = static_cast<std::uint64_t>(shape.rows - 1) * array.pitch + array.row_bytes;
    for (std::size_t i = 0; i < count_; ++i) check_pair(array, arrays_[i]);
    arrays_[count_++] = array;
  }

  void check_pair(const region& later, const region& earlier) {
    if (!(later.written || earlier.written) || !later.overlaps(earlier)) return;
    const region& written = later.written ? later : earlier;
    const region& other = later.written ? earlier : later;
    if (std::find(written.may_be.begin(), written.may_be.end(), other.name) == written.may_be.end()) {
      fail(errc::invalid_argument, written.name, "must not overlap ", other.name);
    } else if (!written.coincides_with(other)) {
      fail(errc::invalid_argument, written.name, "must either be, or not overlap, ", other.name);
    }
  }

  const char* call_;
  status status_;
  std::array<region, max_arrays> arrays_{};
  std::size_t count_ = 0, call_arrays_ = 0;
  const char* list_ = nullptr;
  std::int64_t index_ = 0;
};

}  // namespace kernels::detail
