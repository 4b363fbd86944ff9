// How the oneDNN backend registers a kernel, and how a kernel declines an op.
#pragma once

#include <oneapi/dnnl/dnnl.hpp>

#include "backends/onednn/cost.h"
#include "kernel/registry.h"
#include "kernel/staging.h"

namespace tenon::onednn {

// Registers a oneDNN kernel for `op`, behind the checks that all ops share.
//
// `choose_layouts` returns the signature with the dense layouts that the kernel needs, and
// `prepare` creates the kernel for that signature. Operands in other layouts are copied through
// scratch memory. Either function may decline the op, by calling `require` or by letting oneDNN
// throw. The op needs an entry in spot_check/reference.cpp, against which its first run is checked.
void offer(Registry& registry, std::string op, Signature (*choose_layouts)(Signature),
           KernelFactory prepare, SavingEstimate estimate_saving = default_saving);

// Declines with `reason` unless `condition` holds.
void require(bool condition, const char* reason);

// Like `require`, for a condition that is only about speed. It does not apply if the signature
// ignores cost, as it does when a test forces this backend.
void require_for_speed(const Signature& signature, bool condition, const char* reason);

// Declines a matmul so small that the native kernel finishes in less time than a call into oneDNN
// takes. `depth` is the inner dimension.
void require_large_matmul(const Signature& signature, int64_t depth);

// Each of these returns a dense layout with the same dtype and shape.
Layout row_major(const Layout& layout);
Layout channels_last(const Layout& layout);
// This one keeps the memory order of the axes, so a tensor that is already dense needs no copy.
Layout make_dense(const Layout& layout);

// Returns the signature with every input and output in the channels-last layout.
Signature all_channels_last(Signature signature);

}  // namespace tenon::onednn
