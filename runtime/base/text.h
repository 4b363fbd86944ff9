// Parses the short texts in environment variables and in /proc and /sys.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <string>

namespace tenon {

// Removes whitespace from both ends.
inline std::string trim(const std::string& text) {
  const size_t first = text.find_first_not_of(" \t\r\n");
  if (first == std::string::npos) return "";
  return text.substr(first, text.find_last_not_of(" \t\r\n") - first + 1);
}

// Returns 0 unless all of `text` is a positive integer.
inline int64_t parse_positive(const std::string& text) {
  int64_t value = 0;
  const char* end = text.data() + text.size();
  return std::from_chars(text.data(), end, value).ptr == end ? std::max<int64_t>(value, 0) : 0;
}

}  // namespace tenon
