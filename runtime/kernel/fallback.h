#pragma once

#include <atomic>

#include "kernel/kernel.h"

namespace tenon {

// Prepares kernels for the ops that the native registry lacks. Loading the first plug-in sets it.
inline std::atomic<Kernel (*)(const Signature&)> native_fallback = nullptr;

}  // namespace tenon
