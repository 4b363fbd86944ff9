#pragma once

#include <atomic>

#include "kernel/kernel.h"

namespace tenon {

// Answers for the ops that the native registry lacks. The first plug-in to load sets it.
inline std::atomic<Kernel (*)(const Signature&)> native_fallback = nullptr;

}  // namespace tenon
