// The sizes of the CPU's data caches, from which kernels choose their blocks.
#pragma once

#include <cstdint>

namespace tenon {

// Returns the size of one core's L2 cache, within the range for which the kernels are designed. A
// block size that changes the order of a sum must not depend on it, so that results do not either.
int64_t l2_cache_bytes();

}  // namespace tenon
