// The wrong results of particular oneDNN releases, and how the backend avoids them. Each workaround
// applies only to the releases that have the bug.
#pragma once

#include "backends/onednn/offer.h"

namespace tenon::onednn {

// Whether the oneDNN in this process is older than the release that fixed a bug.
bool has_bug_fixed_in(int major, int minor, int patch);

// Declines a matmul that `descriptor` would compute wrongly.
void avoid_matmul_bugs(const Signature& signature, const dnnl::primitive_desc& descriptor);

// Returns `descriptor`, or its first later implementation that adds the bias correctly.
dnnl::primitive_desc avoid_deconvolution_bugs(const Signature& signature,
                                              dnnl::primitive_desc descriptor);

}  // namespace tenon::onednn
