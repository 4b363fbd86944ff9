// The environment variables that turn off the backend's safeguards. Each is read once.
#pragma once

#include <cstdlib>
#include <string_view>

namespace tenon::onednn {

// Only the value 0 turns a safeguard off, so that a typing mistake leaves it on.
inline bool is_switched_off(const char* variable) {
  const char* value = std::getenv(variable);
  return value && std::string_view(value) == "0";
}

inline bool spot_check_enabled() {
  static const bool enabled = !is_switched_off("TENON_SPOT_CHECK");
  return enabled;
}

inline bool workarounds_enabled() {
  static const bool enabled = !is_switched_off("TENON_ONEDNN_WORKAROUNDS");
  return enabled;
}

}  // namespace tenon::onednn
