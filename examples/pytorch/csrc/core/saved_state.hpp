// What a forward pass leaves for its backward pass, as a struct with named fields.
//
// Autograd's hooks must see each tensor, and compiled autograd each number. So a node keeps the struct as two lists.
#pragma once

#include <cstring>

#include "binding.hpp"

namespace kernels_torch {

struct flat_state {
  tensors saved = {};
  std::vector<c10::SymInt> numbers = {};
  bool restores = false;
  std::size_t next_saved = 0, next_number = 0;

  /// Moves a field to the lists, or if this `restores`, back. A struct names its own fields in `fields()`.
  template <class T>
  void exchange(T& field) {
    if constexpr (std::is_same_v<T, at::Tensor>) {
      std::swap(field, restores ? saved.at(next_saved++) : saved.emplace_back());
    } else if constexpr (std::is_same_v<T, c10::SymInt>) {
      std::swap(field, restores ? numbers.at(next_number++) : numbers.emplace_back());
    } else if constexpr (requires { field.fields(); }) {
      std::apply([&](auto&... each) { (exchange(each), ...); }, field.fields());
    } else if constexpr (requires { field.has_value(); }) {
      if (exchanged(field.has_value())) exchange(field ? *field : field.emplace());
    } else if constexpr (requires { field.resize(0); }) {
      field.resize(exchanged(field.size()));
      for (auto& each : field) exchange(each);
    } else {
      field = exchanged(field);
    }
  }

  /// A plain value, as its bits.
  template <class T>
  T exchanged(T value) {
    static_assert(std::is_scalar_v<T> && sizeof(T) <= sizeof(std::int64_t));
    std::int64_t bits = restores ? numbers.at(next_number++).guard_int(__FILE__, __LINE__) : 0;
    restores ? std::memcpy(&value, &bits, sizeof(T)) : std::memcpy(&bits, &value, sizeof(T));
    if (!restores) numbers.emplace_back(bits);
    return value;
  }
};

}  // namespace kernels_torch
