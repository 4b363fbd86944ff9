#pragma once

#include <tenon/tenon.h>

#include <atomic>
#include <cstdarg>
#include <cstdio>
#include <exception>

#include "base/error.h"

namespace tenon {

// Holds the first error in a call of a plug-in's function. No exception may unwind through the
// plug-in's C frames, so the error is stored here until that function has returned. Several threads
// may fail at once.
class DeferredError {
 public:
  // Runs `body` unless an error is already stored, and stores any exception. Returns the status for
  // the plug-in.
  template <class Body>
  int guard(const Body& body) noexcept {
    try {
      if (!failed_) body();
    } catch (...) {
      if (!failed_.exchange(true)) first_ = std::current_exception();
    }
    return failed_ ? TENON_ERROR_RUN : TENON_OK;
  }

  // Stores an error that the plug-in itself reports, formatted as by printf.
  void report(Error::Kind kind, const char* format, std::va_list values) noexcept {
    char message[1024];
    std::vsnprintf(message, sizeof message, format, values);
    guard([&] { throw Error(kind, message); });
  }

  // Throws if an error is stored, or if the plug-in's function returned a failing `status`.
  void rethrow_if_failed(int status) const {
    if (first_) std::rethrow_exception(first_);
    if (status == TENON_OK) return;
    throw Error(Error::Kind::internal, "the plug-in failed with code " + std::to_string(status) +
                                           ", and gave no message. Report this to its author.");
  }

 private:
  std::atomic<bool> failed_ = false;
  std::exception_ptr first_;
};

}  // namespace tenon
