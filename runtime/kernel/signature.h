#pragma once

#include <map>
#include <string>
#include <variant>
#include <vector>

#include "base/layout.h"

namespace tenon {

using Attribute = std::variant<int64_t, double, Dims, std::vector<double>, std::string>;

// All that a kernel may know before it sees data. The op table has checked it: shapes agree, axes
// are not negative, and no input or output is empty.
struct Signature {
  std::string op;
  std::vector<Layout> inputs;
  std::vector<Layout> outputs;
  std::map<std::string, Attribute, std::less<>> attributes;
  int threads = 1;
  // An output is also an input, at the same address and in the same layout.
  bool in_place = false;
  // Offer a kernel even where a later backend's is known to be faster. For tests.
  bool ignore_cost = false;

  int64_t integer(std::string_view name) const { return std::get<int64_t>(attribute(name)); }
  bool flag(std::string_view name) const { return integer(name) != 0; }
  const Dims& dims(std::string_view name) const { return std::get<Dims>(attribute(name)); }
  const std::string& text(std::string_view name) const {
    return std::get<std::string>(attribute(name));
  }
  // An attribute that may have been given as an integer or as a float.
  template <class T = double>
  T number(std::string_view name) const {
    const Attribute& value = attribute(name);
    const auto* whole = std::get_if<int64_t>(&value);
    return whole ? convert<T>(*whole) : convert<T>(std::get<double>(value));
  }

  const Attribute& attribute(std::string_view name) const;
};

}  // namespace tenon
