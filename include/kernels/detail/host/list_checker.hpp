// Checks that the items of a list of any length do not write each other's arrays, without allocating.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include <kernels/detail/host/checker.hpp>

namespace kernels::detail {

struct item_array {
  std::uintptr_t begin, end;
  const char* name;
  std::int64_t item;
};

/// Stands in for a checker, but checks nothing: it hands each packed array that is not empty to
/// `visit(array, written)`.
template <class Visit>
struct array_visitor {
  std::int64_t item;
  Visit visit;

  template <class T>
  void reads(const char* name, const T* data, extent shape, bool written = false) {
    const auto begin = reinterpret_cast<std::uintptr_t>(data);
    const std::uintptr_t bytes = static_cast<std::uintptr_t>(shape.rows * shape.cols) * sizeof(T);
    if (data != nullptr && bytes > 0) visit(item_array{begin, begin + bytes, name, item}, written);
  }
  void reads_optional(const char* name, const auto* data, extent shape) { reads(name, data, shape); }
  void writes(const char* name, const auto* data, extent shape) { reads(name, data, shape, true); }
  void writes_optional(const char* name, const auto* data, extent shape) { reads(name, data, shape, true); }
};

/// `list_arrays(arrays, i)` states the arrays of item i, which has passed its own checks. The written arrays of as
/// many items as fit on the stack are sorted, and the other arrays are looked up among them.
template <class ListArrays>
void check_items_apart(checker& check, const char* list, std::int64_t count, ListArrays list_arrays) {
  const auto each_array = [&](std::int64_t item, auto visit) {
    array_visitor<decltype(visit)> arrays = {item, visit};
    list_arrays(arrays, item);
  };
  const auto report = [&](const item_array& a, const item_array& b) {
    const auto other = item_name(list, b.item, b.name);
    check.item(list, a.item, [&] { check.fail(errc::invalid_argument, a.name, "must not overlap ", other.data()); });
  };

  std::array<item_array, 2048> written;
  for (std::int64_t next = 0; check.ok() && count > 1 && next < count;) {
    auto end = written.begin();
    for (; next < count && written.end() - end >= checker::max_arrays; ++next) {
      each_array(next, [&](const item_array& array, bool is_written) {
        if (is_written) *end++ = array;
      });
    }
    std::sort(written.begin(), end, [](const item_array& a, const item_array& b) { return a.begin < b.begin; });
    const auto clash = std::adjacent_find(written.begin(), end, [](auto& a, auto& b) { return a.end > b.begin; });
    if (clash != end) report(clash[1], clash[0]);

    for (std::int64_t item = 0; check.ok() && item < count; ++item) {
      each_array(item, [&](const item_array& array, bool is_written) {
        if (is_written && item < next) return;
        const auto found =
            std::partition_point(written.begin(), end, [&](auto& other) { return other.end <= array.begin; });
        if (found != end && found->begin < array.end) report(array, *found);
      });
    }
  }
}

}  // namespace kernels::detail
