#include "base/cpu.h"

#include <array>
#include <cstdlib>

namespace tenon {
namespace {

Isa detect_widest_isa() {
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
      !__builtin_cpu_supports("bmi2")) {
    return Isa::baseline;
  }
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
  return avx512 ? Isa::avx512 : Isa::avx2;
#else
  return Isa::baseline;
#endif
}

}  // namespace

std::string_view name_of(Isa isa) {
  return std::array{"baseline", "avx2", "avx512"}[static_cast<int>(isa)];
}

Isa instruction_set() {
  static const Isa chosen = [] {
    const char* limit = std::getenv("TENON_ISA");
    for (Isa isa : {Isa::baseline, Isa::avx2}) {
      if (limit && limit == name_of(isa) && isa < detect_widest_isa()) return isa;
    }
    return detect_widest_isa();
  }();
  return chosen;
}

}  // namespace tenon
