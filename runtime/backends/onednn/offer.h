#pragma once

#include <oneapi/dnnl/dnnl.hpp>

#include "kernel/registry.h"
#include "kernel/staging.h"

namespace tenon::onednn {

// Registers `prepare` for `op`, behind the checks that every op shares. It is given the signature
// with the layouts that `wanted` chose, which must be dense, and the operands are staged to fit.
// Either function declines by `require`, or by letting oneDNN throw. The op needs an entry in
// spot_check/reference.cpp, against which its first run is checked.
void offer(Registry& registry, std::string op, Signature (*wanted)(Signature),
           KernelFactory prepare);

// Declines with `reason` unless `condition` holds.
void require(bool condition, const char* reason);

// Declines with `reason` unless `condition` holds or the signature ignores cost.
void require_gain(const Signature& signature, bool condition, const char* reason);

// Declines a product that is over sooner than a call into oneDNN.
void require_large_product(const Signature& signature, int64_t depth);

Layout row_major(const Layout& layout);
Layout channels_last(const Layout& layout);
// Keeps the order of the axes, so a layout that is dense already needs no copy.
Layout compact(const Layout& layout);

// Every operand channels-last.
Signature all_channels_last(Signature signature);

}  // namespace tenon::onednn
