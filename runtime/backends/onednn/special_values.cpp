#include "backends/onednn/special_values.h"

#include <algorithm>
#include <cmath>

#include "backends/onednn/clones.h"
#include "backends/onednn/offer.h"
#include "kernel/float_mode.h"

namespace tenon::onednn {
namespace {

// Magnitudes as the bits of a float32, whose order is that of the numbers.
struct Bits {
  // Taking one off sends a zero to the top, out of the minimum's way.
  uint32_t below_least = UINT32_MAX, greatest = 0;
};

template <class Word>
[[gnu::always_inline]] inline Bits scan_words(const void* data, int64_t begin, int64_t end) {
  Bits bits;
  for (int64_t i = begin; i < end; ++i) {
    const uint32_t word = static_cast<const Word*>(data)[i];
    const uint32_t magnitude = word << (32 - 8 * sizeof(Word)) & INT32_MAX;
    bits.below_least = std::min(bits.below_least, magnitude - 1);
    bits.greatest = std::max(bits.greatest, magnitude);
  }
  return bits;
}

TENON_FOR_EACH_CPU Bits scan(const void* data, DType dtype, int64_t begin, int64_t end) {
  return dtype == DType::bf16 ? scan_words<uint16_t>(data, begin, end)
                              : scan_words<uint32_t>(data, begin, end);
}

}  // namespace

Magnitudes magnitudes(const void* data, const Layout& layout, int threads) {
  Bits all;
  std::mutex mutex;
  parallel_for(threads, layout.numel(), kGrain, [&](int64_t begin, int64_t end, int) {
    const Bits part = scan(data, layout.dtype, begin, end);
    const std::lock_guard lock(mutex);
    all = {std::min(all.below_least, part.below_least), std::max(all.greatest, part.greatest)};
  });
  return {std::bit_cast<float>(all.below_least + 1), std::bit_cast<float>(all.greatest)};
}

NanGuard::NanGuard(const Signature& signature)
    : inputs_(signature.inputs), threads_(signature.threads) {
  require(!signature.in_place, "oneDNN would lose a NaN in place");
}

void NanGuard::operator()(const Arguments& arguments, Callback<> body,
                          [[maybe_unused]] bool flush_denormals) const {
  bool met = false;
#if defined(__x86_64__)
  met = meets_invalid(threads_, flush_denormals, body);
#else
  for (size_t i = 0; i < inputs_.size() && !met; ++i) {
    met = !std::isfinite(magnitudes(arguments.input(i), inputs_[i], threads_).greatest);
  }
  if (!met) body();
#endif
  if (met) arguments.refusal = "oneDNN would lose a NaN in this data";
}

}  // namespace tenon::onednn
