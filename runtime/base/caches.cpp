#include "base/caches.h"

#include <unistd.h>

#include <algorithm>

namespace tenon {

int64_t l2_cache_bytes() {
  constexpr int64_t kMinBytes = 256 << 10, kDefaultBytes = 512 << 10, kMaxBytes = 2 << 20;
#ifdef _SC_LEVEL2_CACHE_SIZE
  static const int64_t reported = sysconf(_SC_LEVEL2_CACHE_SIZE);
  if (reported > 0) return std::clamp(reported, kMinBytes, kMaxBytes);
#endif
  return kDefaultBytes;
}

}  // namespace tenon
