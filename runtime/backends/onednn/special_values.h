// Detects the NaNs, infinities and denormals that oneDNN treats differently from Tenon's
// references.
#pragma once

#include "kernel/kernel.h"

namespace tenon::onednn {

// The minimum and maximum absolute value among a tensor's nonzero elements. If the tensor holds a
// NaN, the maximum is NaN.
struct MagnitudeRange {
  float min, max;
};

// Scans a dense float32 or bfloat16 tensor.
MagnitudeRange magnitude_range(const void* data, const Layout& layout, int threads);

// Runs oneDNN code that may turn a NaN into a number, and falls back to the native kernel on a NaN.
//
// On x86, a SIMD maximum or comparison raises the sticky invalid-operation flag on a NaN, so the
// guard only has to read each thread's flag afterwards. On other CPUs it scans the inputs first.
class NanGuard {
 public:
  // Declines a signature that is in place, because the fallback needs the original inputs.
  explicit NanGuard(const Signature& signature);

  // Runs `body`, with denormals treated as zero if `flush_denormals` is set. Each thread's
  // floating-point mode and flags are restored afterwards.
  void operator()(const KernelArgs& arguments, FunctionRef<> body,
                  bool flush_denormals = false) const;

 private:
  std::vector<Layout> inputs_;
  int threads_;
};

}  // namespace tenon::onednn
