#pragma once

#include <stdexcept>
#include <string>

namespace tenon {

// A fault that only the data shows. The caller adds the op's name to the message.
class Error : public std::runtime_error {
 public:
  enum class Kind { index, zero_division, internal };

  Error(Kind kind, const std::string& message) : std::runtime_error(message), kind(kind) {}

  Kind kind;
};

}  // namespace tenon
