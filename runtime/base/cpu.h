#pragma once

#include <string_view>

namespace tenon {

enum class Isa { baseline, avx2, avx512 };

// The widest instruction set that this CPU has, or the narrower one named by TENON_ISA.
Isa instruction_set();

std::string_view name_of(Isa isa);

}  // namespace tenon
