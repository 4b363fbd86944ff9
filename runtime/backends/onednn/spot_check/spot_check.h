// Checks oneDNN's results instead of trusting them.
//
// The first time that a kernel runs, a few dozen of its output elements are recomputed in float64.
// If one differs by more than rounding can explain, the native kernel runs instead from then on,
// and the user is warned once. Once a kernel has passed, the check costs one flag read per run.
#pragma once

#include "kernel/registry.h"

namespace tenon::onednn {

// Prepares a kernel whose first run is checked. Declines a signature that has failed the check.
// The operands of `signature` are dense, and float32 or bfloat16.
Kernel prepare_spot_checked(const Signature& signature, const KernelFactory& prepare);

}  // namespace tenon::onednn
