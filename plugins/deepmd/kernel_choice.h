// Chooses the instruction set of the SIMD kernels when the plug-in is loaded.
#pragma once

#include <cstdlib>

#include "embedding.h"

namespace deepmd {

inline const char* isa_variable() {
  const char* value = std::getenv("TENON_ISA");
  return value ? value : "";
}

// Returns the kernels of the widest instruction set that the CPU and TENON_ISA allow.
inline const KernelTable* choose_kernels() {
  [[maybe_unused]] const std::string_view max_isa = isa_variable();
#if defined(__x86_64__)
  if (max_isa != "baseline" && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("bmi2")) {
    const bool has_avx512 = max_isa != "avx2" && __builtin_cpu_supports("avx512dq") &&
                            __builtin_cpu_supports("avx512bw") &&
                            __builtin_cpu_supports("avx512vl");
    return has_avx512 ? &avx512_kernels : &avx2_kernels;
  }
#endif
  return &baseline_kernels;
}

inline const KernelTable* const kernels = choose_kernels();

inline void check_kernels(const ShapeRule& rule) {
  rule.require(kernels != nullptr,
               "this build has no kernels for this CPU with TENON_ISA='%s'. Rebuild Tenon for all "
               "instruction sets.",
               isa_variable());
}

}  // namespace deepmd
