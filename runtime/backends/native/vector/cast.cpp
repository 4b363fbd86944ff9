// The dtype conversion loops. The compiler vectorises them, except for float16, which uses the F16C
// instructions.
#include "backends/native/vector/cast.h"

#include "backends/native/vector/simd.h"

namespace tenon::TENON_ISA {
namespace {

// Compilers vectorise loops over bytes better than loops over bools.
template <class T>
using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;

template <class From, class To>
void cast(const void* source, void* target, int64_t count) {
  const auto* from = static_cast<const From*>(source);
  auto* to = static_cast<Stored<To>*>(target);
  int64_t i = 0;
#if defined(__F16C__)
  if constexpr (std::is_same_v<From, float> && std::is_same_v<To, Float16>) {
    for (; i + 8 <= count; i += 8) {
      store(&to[i].bits, _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT));
    }
  } else if constexpr (std::is_same_v<From, Float16> && std::is_same_v<To, float>) {
    for (; i + 8 <= count; i += 8) {
      store(to + i, _mm256_cvtph_ps(reinterpret_cast<__m128i>(load<uint16_t, 8>(&from[i].bits))));
    }
  }
#endif
  for (; i < count; ++i) {
    if constexpr (is_half_v<To>) {
      to[i].bits = convert<To>(from[i]).bits;
    } else {
      to[i] = convert<To>(from[i]);
    }
  }
}

// Half types convert to and from other types through float, which saves a loop for each pair.
template <class From, class To>
void cast_through_float(const void* from, void* to, int64_t count) {
  constexpr int64_t kChunkSize = 512;
  float floats[kChunkSize];
  const Cast widen = find_cast(dtype_of<From>, DType::f32);
  const Cast narrow = find_cast(DType::f32, dtype_of<To>);
  for (int64_t i = 0; i < count; i += kChunkSize) {
    const int64_t length = count - i < kChunkSize ? count - i : kChunkSize;
    widen(static_cast<const From*>(from) + i, floats, length);
    narrow(floats, static_cast<To*>(to) + i, length);
  }
}

}  // namespace

[[gnu::noinline]] Cast find_cast(DType from, DType to) {
  return visit(from, [&]<class From>() {
    return visit(to, []<class To>() -> Cast {
      constexpr bool has_float = std::is_same_v<From, float> || std::is_same_v<To, float>;
      if constexpr ((is_half_v<From> || is_half_v<To>) && !has_float) {
        return cast_through_float<From, To>;
      } else {
        return cast<Stored<From>, To>;
      }
    });
  });
}

}  // namespace tenon::TENON_ISA
