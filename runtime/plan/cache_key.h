// Builds the byte strings by which plans and kernels are cached.
#pragma once

#include <ranges>
#include <string>

#include "format/graph.h"

namespace tenon {

// Appends bytes to `key` that distinguish `value` from every unequal value of its type.
template <class T>
void append_key(std::string& key, const T& value) {
  if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
    key.append(reinterpret_cast<const char*>(&value), sizeof value);
  } else if constexpr (std::is_same_v<T, Layout>) {
    append_key(key, value.dtype);
    append_key(key, value.shape);
    for (int axis = 0; axis < value.rank(); ++axis) {
      if (value.shape[axis] > 1) append_key(key, value.strides[axis]);
    }
  } else if constexpr (std::is_same_v<T, Dims> || std::is_same_v<T, std::string>) {
    append_key(key, value.size());
    key.append(reinterpret_cast<const char*>(value.data()), value.size() * sizeof value[0]);
  } else if constexpr (std::ranges::range<T>) {
    append_key(key, value.size());
    for (const auto& item : value) append_key(key, item);
  } else if constexpr (requires { value.index(); }) {
    append_key(key, value.index());
    std::visit([&](const auto& held) { append_key(key, held); }, value);
  } else {
    const auto& [first, second] = value;
    append_key(key, first);
    append_key(key, second);
  }
}

}  // namespace tenon
