#pragma once

#include "base/dtype.h"

namespace tenon::TENON_ISA {

// A function that converts `count` contiguous elements from one dtype to another.
using Cast = void (*)(const void* from, void* to, int64_t count);

Cast find_cast(DType from, DType to);

}  // namespace tenon::TENON_ISA
