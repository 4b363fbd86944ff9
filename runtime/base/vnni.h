// Detects VNNI, the extension of AVX2 and of AVX-512 that has the 8-bit dot product VPDPBUSD.
#pragma once

namespace tenon {

// Whether this CPU has VNNI for the vectors of `instruction_set()`, and the environment variable
// TENON_VNNI is not 0.
bool has_vnni();

}  // namespace tenon
