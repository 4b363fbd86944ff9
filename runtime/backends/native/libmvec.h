#pragma once

#include <string>

#include "base/cpu.h"

namespace tenon {

// glibc's version of the C math function `name` that takes `arity` vectors of `lanes` lanes, or
// null where the system has none. It is looked up at run time, so Tenon does not depend on it.
void* find_libmvec_function(const std::string& name, Isa isa, int lanes, int arity);

}  // namespace tenon
