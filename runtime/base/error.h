#pragma once

#include <stdexcept>
#include <string>

namespace tenon {

// A kernel throws one for a fault that only the data shows, and its caller adds the op's name.
class Error : public std::runtime_error {
 public:
  // In the order of `tenon.core.errors.from_runtime`.
  enum class Kind { index, zero_division, internal, model_file, shape, dtype, argument, plugin };

  Error(Kind kind, const std::string& message) : std::runtime_error(message), kind(kind) {}

  Kind kind;
};

}  // namespace tenon
