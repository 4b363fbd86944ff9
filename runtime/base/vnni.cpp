#include "base/vnni.h"

#include <cstdlib>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "base/cpu.h"

namespace tenon {
namespace {

// AVX-VNNI and AVX-512 VNNI are separate features: Alder Lake has only the first, and Cascade Lake
// and Zen 4 only the second.
bool detect_vnni([[maybe_unused]] Isa isa) {
#if defined(__x86_64__)
  constexpr unsigned kAvx512VnniInEcx = 1 << 11;
  constexpr unsigned kAvxVnniInEax = 1 << 4;
  unsigned eax, ebx, ecx, edx;
  if (isa == Isa::baseline || !__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx)) return false;
  if (isa == Isa::avx512) return ecx & kAvx512VnniInEcx;
  const bool has_subleaf_1 = eax >= 1;
  return has_subleaf_1 && __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && eax & kAvxVnniInEax;
#else
  return false;
#endif
}

}  // namespace

bool has_vnni() {
  static const bool is_used = [] {
    const char* setting = std::getenv("TENON_VNNI");
    return !(setting && std::string_view(setting) == "0") && detect_vnni(instruction_set());
  }();
  return is_used;
}

}  // namespace tenon
