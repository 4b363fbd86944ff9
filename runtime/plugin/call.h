#pragma once

#include <tenon/plugin.h>

#include "kernel/kernel.h"

namespace tenon {

// A plug-in's kernel, or its plain one, for a signature that its rule accepts. The operands may
// have any strides, and may be empty.
Kernel plugin_kernel(const tenon_op& op, const Signature& signature, bool plain = false);

}  // namespace tenon
