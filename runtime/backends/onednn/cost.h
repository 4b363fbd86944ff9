// Decides between oneDNN and the native kernels by their estimated times. An estimate depends only
// on the signature and the instruction set, so a call always gets the same kernel.
//
// The unit is that of kernel/convolution_cost.h: one multiply-add at a core's peak rate.
#pragma once

#include "kernel/signature.h"

namespace tenon::onednn {

// Estimates how much less time one call takes on oneDNN than on the native kernel.
using SavingEstimate = double (*)(const Signature&);

// For an op that both backends run equally fast, apart from its activation.
double default_saving(const Signature& signature);
double pooling_saving(const Signature& signature);
double convolution_saving(const Signature& signature);
double weight_gradient_saving(const Signature& signature);

// Returns null if `saving` pays for the JIT compilation that a call is expected to need.
const char* why_not_worthwhile(const Signature& signature, double saving);

}  // namespace tenon::onednn
