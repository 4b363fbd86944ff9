#pragma once

#include <cstdint>

namespace tenon {

// How many `Block`s this process has allocated so far.
int64_t blocks_allocated();

}  // namespace tenon
