#include "backends/onednn/special_values.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "backends/onednn/offer.h"
#include "backends/onednn/target_clones.h"
#include "kernel/float_mode.h"

namespace tenon::onednn {
namespace {

// A range of magnitudes as float32 bit patterns, which sort in the same order as their values.
struct MagnitudeBits {
  // Subtracting one wraps a zero around to UINT32_MAX, so zeros never become the minimum.
  uint32_t min_minus_one = UINT32_MAX;
  uint32_t max = 0;
};

template <class Word>
[[gnu::always_inline]] inline MagnitudeBits scan_words(const void* data, int64_t begin,
                                                       int64_t end) {
  MagnitudeBits bits;
  for (int64_t i = begin; i < end; ++i) {
    const uint32_t word = static_cast<const Word*>(data)[i];
    // A bfloat16 is the upper half of a float32. The mask clears the sign bit.
    const uint32_t as_float32 = word << (32 - 8 * sizeof(Word));
    const uint32_t magnitude = as_float32 & INT32_MAX;
    bits.min_minus_one = std::min(bits.min_minus_one, magnitude - 1);
    bits.max = std::max(bits.max, magnitude);
  }
  return bits;
}

TENON_TARGET_CLONES MagnitudeBits scan(const void* data, DType dtype, int64_t begin, int64_t end) {
  return dtype == DType::bf16 ? scan_words<uint16_t>(data, begin, end)
                              : scan_words<uint32_t>(data, begin, end);
}

}  // namespace

MagnitudeRange magnitude_range(const void* data, const Layout& layout, int threads) {
  std::atomic<uint32_t> min_minus_one = UINT32_MAX, max = 0;
  parallel_for(threads, layout.numel(), kGrainSize, [&](int64_t begin, int64_t end, int) {
    const MagnitudeBits part = scan(data, layout.dtype, begin, end);
    for (uint32_t seen = min_minus_one; part.min_minus_one < seen;) {
      min_minus_one.compare_exchange_weak(seen, part.min_minus_one);
    }
    for (uint32_t seen = max; part.max > seen;) max.compare_exchange_weak(seen, part.max);
  });
  return {std::bit_cast<float>(min_minus_one + 1), std::bit_cast<float>(max.load())};
}

NanGuard::NanGuard(const Signature& signature)
    : inputs_(signature.inputs), threads_(signature.threads) {
  require(!signature.in_place, "oneDNN would lose a NaN in place");
}

void NanGuard::operator()(const KernelArgs& arguments, FunctionRef<> body,
                          [[maybe_unused]] bool flush_denormals) const {
  bool found_nan = false;
#if defined(__x86_64__)
  found_nan = raises_invalid_operation(threads_, flush_denormals, body);
#else
  for (size_t i = 0; i < inputs_.size() && !found_nan; ++i) {
    found_nan = !std::isfinite(magnitude_range(arguments.input(i), inputs_[i], threads_).max);
  }
  if (!found_nan) body();
#endif
  if (found_nan) arguments.fallback_reason = "oneDNN would lose a NaN in this data";
}

}  // namespace tenon::onednn
