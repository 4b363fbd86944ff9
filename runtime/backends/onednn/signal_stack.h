// Before 3.11.2, oneDNN's float32 GEMM points the stack pointer at the start of a heap buffer while
// it runs. A signal that arrives then has its frame pushed over whatever precedes that buffer.
//
// The backend gives each thread an alternate signal stack instead. Handlers that are installed with
// SA_ONSTACK run there, and all of Python's are.
#pragma once

namespace tenon::onednn {

// Call this before running a GEMM on `threads` threads. It does its work once for each thread.
void ensure_signal_stacks(int threads);

}  // namespace tenon::onednn
