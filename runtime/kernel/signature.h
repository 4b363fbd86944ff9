#pragma once

#include <map>
#include <string>
#include <variant>
#include <vector>

#include "base/layout.h"

namespace tenon {

// The maximum number of terms that a matmul or a convolution accumulates in float. A longer sum is
// split, and its parts are added in double.
constexpr int64_t kMaxFloatReductionSize = 1 << 14;

using Attribute = std::variant<int64_t, double, Dims, std::vector<double>, std::string>;

// Everything that a kernel may know before it sees data. The signature has been validated: shapes
// agree, axes are not negative, and no input or output is empty.
struct Signature {
  std::string op;
  std::vector<Layout> inputs;
  std::vector<Layout> outputs;
  std::map<std::string, Attribute, std::less<>> attributes;
  int threads = 1;
  // Whether an output is also an input, at the same address and in the same layout.
  bool in_place = false;
  // For tests: a backend must offer its kernel even where a later backend is known to be faster.
  bool ignore_cost = false;
  // Whether input 1 holds the result of the op's `WeightPacking`. Its layout still describes the
  // original weight.
  bool has_packed_weight = false;
  // The last axis of the first output whose size is expected to differ between calls, or -1.
  int last_dynamic_axis = -1;

  int64_t integer(std::string_view name) const { return std::get<int64_t>(attribute(name)); }
  bool flag(std::string_view name) const { return integer(name) != 0; }
  const Dims& dims(std::string_view name) const { return std::get<Dims>(attribute(name)); }
  const std::string& text(std::string_view name) const {
    return std::get<std::string>(attribute(name));
  }
  // Returns an attribute that may be stored as an integer or as a float.
  template <class T = double>
  T number(std::string_view name) const {
    const Attribute& value = attribute(name);
    const auto* integer_value = std::get_if<int64_t>(&value);
    return integer_value ? convert<T>(*integer_value) : convert<T>(std::get<double>(value));
  }

  const Attribute& attribute(std::string_view name) const;
};

}  // namespace tenon
