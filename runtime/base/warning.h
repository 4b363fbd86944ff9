// Warnings from the runtime. A C program gets them on standard error, and Python as RuntimeWarning.
#pragma once

#include <atomic>
#include <cstdio>
#include <string>

namespace tenon {

inline void print_warning(const std::string& message) {
  std::fprintf(stderr, "tenon: warning: %s\n", message.c_str());
}

// The handler may throw, as Python's does when its filters turn warnings into errors.
inline std::atomic<void (*)(const std::string&)> warning_handler = print_warning;

inline void warn(const std::string& message) { warning_handler.load()(message); }

}  // namespace tenon
