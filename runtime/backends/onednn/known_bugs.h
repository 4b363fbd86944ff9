// The wrong results and crashes of oneDNN releases, and how the backend avoids them. A workaround
// applies only to the releases that have the bug. docs/backends.md lists them.
#pragma once

#include <mutex>

#include "backends/onednn/offer.h"

namespace tenon::onednn {

// Whether the oneDNN in this process is older than the release that fixed a bug.
bool has_bug_fixed_in(int major, int minor, int patch);

// Declines a matmul that `descriptor` would compute wrongly.
void avoid_matmul_bugs(const Signature& signature, const dnnl::primitive_desc& descriptor);

// Returns the first implementation of a convolution or deconvolution, starting from `descriptor`,
// that has no known bug for this problem. Declines if there is none.
dnnl::primitive_desc avoid_convolution_bugs(dnnl::primitive_desc descriptor);

// Hold this lock while creating a backward-data or deconvolution descriptor. Before 3.4.2, oneDNN
// keeps their channel blocking in a static variable, on which float32 and bfloat16 threads race.
std::unique_lock<std::mutex> lock_descriptor_creation();

// The bytes to allocate for a primitive's scratchpad, including any that it reads past the end.
int64_t padded_scratchpad_bytes(const dnnl::primitive_desc_base& descriptor);

}  // namespace tenon::onednn
