// The exceptions that the runtime throws.
#pragma once

#include <new>
#include <stdexcept>
#include <string>

namespace tenon {

// An error that reaches the user as a Python exception or as a C status code. A kernel throws one
// for a problem that only the data reveals, and the kernel's caller adds the op's name.
class Error : public std::runtime_error {
 public:
  // In the order of `tenon.core.errors.from_runtime`.
  enum class Kind { index, zero_division, internal, model_file, shape, dtype, argument, plugin };

  Error(Kind kind, const std::string& message) : std::runtime_error(message), kind(kind) {}

  Kind kind;
};

// A shortage of memory that is detected before anything is allocated, and so has an explanation.
class OutOfMemory : public std::bad_alloc {
 public:
  explicit OutOfMemory(std::string message) : message_(std::move(message)) {}

  const char* what() const noexcept override { return message_.c_str(); }

 private:
  std::string message_;
};

}  // namespace tenon
