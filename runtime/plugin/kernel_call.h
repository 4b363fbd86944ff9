// Wraps a plug-in's kernel function as a `Kernel`, and provides the callbacks of `tenon_call`.
#pragma once

#include <tenon/plugin.h>

#include "kernel/kernel.h"

namespace tenon {

// Prepares an op's `kernel`, or its `plain_kernel`, for a signature that its shape rule accepts.
// The operands may have any strides, and may be empty.
Kernel plugin_kernel(const tenon_op& op, const Signature& signature, bool plain = false);

}  // namespace tenon
