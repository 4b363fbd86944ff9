// The sizes of the cache blocks that the GEMM kernels share.
#pragma once

#include <algorithm>

#include "base/caches.h"
#include "base/layout.h"

namespace tenon::TENON_ISA {

// The L2 cache holds a block of rows of this size, the weight's current panel, and its next panel.
inline int64_t row_block_bytes() { return l2_cache_bytes() * 13 / 32; }

// The block size that covers `size` with the minimum number of equal blocks. It is a multiple of
// `unit`, and at most `limit`.
inline int64_t balanced_block_size(int64_t size, int64_t limit, int64_t unit = 1) {
  const int64_t units = std::max<int64_t>(ceil_div(size, unit), 1);
  return ceil_div(units, ceil_div(units, limit / unit)) * unit;
}

}  // namespace tenon::TENON_ISA
