// Checks any number of a call's arrays: each one alone, and then that none that is written overlaps another.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>
#include <vector>

#include <kernels/sparse_network/detail/graph/graph.hpp>

namespace kernels::detail::sparse_network {

/// "list", "list[index]" or "list[index].field".
struct array_name {
  const char* list;
  std::int64_t index = none;
  const char* field = nullptr;

  [[nodiscard]] std::string text() const {
    std::string all = list;
    if (index != none) all.append("[").append(std::to_string(index)).append("]");
    return field != nullptr ? all.append(".").append(field) : all;
  }
};

inline void check_length(checker& check, const char* name, std::size_t given, std::size_t wanted) {
  if (given != wanted)
    check.fail(errc::invalid_argument, name, "must number ", decimal(static_cast<std::int64_t>(wanted)).data());
}

class array_list {
 public:
  explicit array_list(checker& check) : check_(check) {}

  void require(bool holds, const array_name& name, const char* rule) {
    if (!holds) check_.fail(errc::invalid_argument, name.text().c_str(), rule);
  }

  void add(const array_name& name, const void* data, std::int64_t count, std::size_t element_bytes, bool written) {
    if (!check_.ok() || count == 0) return;
    require(data != nullptr, name, "must not be null");
    require(is_aligned(data, element_bytes), name, "must be aligned to its element type");
    const auto begin = reinterpret_cast<std::uintptr_t>(data);
    arrays_.push_back({name, begin, begin + static_cast<std::size_t>(count) * element_bytes, written});
  }

  /// It is written unless it is const.
  template <class Value>
  void add(const array_name& name, Value* data, std::int64_t count) {
    add(name, data, count, sizeof(Value), !std::is_const_v<Value>);
  }

  template <class Value>
  void add_optional(const array_name& name, Value* data, std::int64_t count) {
    if (data != nullptr) add(name, data, count);
  }

  void add_storage(const char* name, buffer given, std::size_t needed) {
    const auto bytes = static_cast<std::int64_t>(needed);
    if (given.bytes < needed)
      check_.fail(errc::workspace_too_small, name, "is too small; bytes needed: ", decimal(bytes).data());
    add({name}, static_cast<std::byte*>(given.data), bytes);
  }

  /// In order of address, an array can only meet the earlier one that reaches furthest.
  void check_overlaps() {
    std::ranges::stable_sort(arrays_, {}, &array::begin);
    const array *furthest = nullptr, *furthest_written = nullptr;
    for (const array& own : arrays_) {
      const array* other = own.written ? furthest : furthest_written;
      if (other != nullptr && own.begin < other->end && check_.ok()) {
        const array &written = own.written ? own : *other, &beside = own.written ? *other : own;
        check_.fail(errc::invalid_argument, written.name.text().c_str(), "must not overlap ",
                    beside.name.text().c_str());
      }
      if (furthest == nullptr || own.end > furthest->end) furthest = &own;
      if (own.written && (furthest_written == nullptr || own.end > furthest_written->end)) furthest_written = &own;
    }
  }

 private:
  struct array {
    array_name name;
    std::uintptr_t begin, end;
    bool written;
  };

  checker& check_;
  std::vector<array> arrays_;
};

}  // namespace kernels::detail::sparse_network
