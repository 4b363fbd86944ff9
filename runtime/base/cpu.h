// Detects the SIMD instruction set for which the native kernels are chosen.
#pragma once

#include <string_view>

namespace tenon {

enum class Isa { baseline, avx2, avx512 };

// Returns the widest instruction set that this CPU has, or the narrower one that the environment
// variable TENON_ISA names.
Isa instruction_set();

std::string_view name_of(Isa isa);

}  // namespace tenon
