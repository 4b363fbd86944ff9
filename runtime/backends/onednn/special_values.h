#pragma once

#include "kernel/kernel.h"

namespace tenon::onednn {

// The least and the greatest absolute value in a tensor, zeros aside. A NaN is the greatest.
struct Magnitudes {
  float least, greatest;
};

// `layout` is dense, and float32 or bfloat16.
Magnitudes magnitudes(const void* data, const Layout& layout, int threads);

// Runs oneDNN code that may turn a NaN into a number, and refuses the data if it met one.
//
// On x86 a vector maximum or comparison raises the sticky invalid-operation flag on a NaN, so the
// guard only reads each worker's flag afterwards. Elsewhere it scans the inputs.
class NanGuard {
 public:
  // Declines a signature that is in place, as a refusal needs the inputs intact.
  explicit NanGuard(const Signature& signature);

  // With `flush_denormals`, they count as zero in `body`. Each thread's mode and flags are
  // restored.
  void operator()(const Arguments& arguments, Callback<> body, bool flush_denormals = false) const;

 private:
  std::vector<Layout> inputs_;
  int threads_;
};

}  // namespace tenon::onednn
