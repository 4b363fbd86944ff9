// Turns exceptions into the status codes of the C API.
#pragma once

#include <string>

#include "base/error.h"

namespace tenon {

// Stores the message of the exception being handled for `tenon_last_error`, and returns its status
// code.
int record_failure() noexcept;

// Runs the body of a C function, and returns TENON_OK or the code of its exception.
template <class Body>
int run_with_status(const Body& body) noexcept {
  try {
    body();
    return 0;
  } catch (...) {
    return record_failure();
  }
}

// Returns a pointer argument of a C function, and throws if it is null.
template <class T>
T* require_non_null(T* pointer, const char* name) {
  if (pointer) return pointer;
  throw Error(Error::Kind::argument, std::string("`") + name + "` is NULL. Give a valid pointer.");
}

}  // namespace tenon
