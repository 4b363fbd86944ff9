#pragma once

#include <string>

#include "base/cpu.h"

namespace tenon {

// Returns glibc's SIMD version of the C math function `name` that takes `arity` vectors of `lanes`
// lanes, or null if the system has none. The lookup happens at run time, so Tenon does not link
// against libmvec.
void* find_libmvec_function(const std::string& name, Isa isa, int lanes, int arity);

}  // namespace tenon
