#pragma once

#include <string>

#include "base/error.h"

namespace tenon {

// Keeps the message of the exception being handled for `tenon_last_error`, and returns its code.
int record_failure() noexcept;

// Runs the body of a C function.
template <class Body>
int status_of(const Body& body) noexcept {
  try {
    body();
    return 0;
  } catch (...) {
    return record_failure();
  }
}

// An argument of a C function, which must not be null.
template <class T>
T* given(T* pointer, const char* name) {
  if (pointer) return pointer;
  throw Error(Error::Kind::argument, std::string("`") + name + "` is NULL. Give a valid pointer.");
}

}  // namespace tenon
