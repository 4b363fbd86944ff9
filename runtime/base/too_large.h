#pragma once

#include <new>
#include <string>

namespace tenon {

// A lack of memory that is known before anything is allocated, and so can be explained.
class TooLarge : public std::bad_alloc {
 public:
  explicit TooLarge(std::string message) : message_(std::move(message)) {}

  const char* what() const noexcept override { return message_.c_str(); }

 private:
  std::string message_;
};

}  // namespace tenon
