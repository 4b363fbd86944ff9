#pragma once

#include "base/dtype.h"

namespace tenon::TENON_ISA {

// Converts `count` adjacent elements.
using Cast = void (*)(const void* from, void* to, int64_t count);

Cast find_cast(DType from, DType to);

}  // namespace tenon::TENON_ISA
