#include "kernel/float_mode.h"

#include <atomic>
#include <optional>
#include <utility>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace tenon {

#if defined(__x86_64__)

namespace {

// While it lives, watches the calling thread and its OpenMP team for invalid operations. The
// destructor sets `raised` if there was one.
class InvalidOperationWatch {
 public:
  InvalidOperationWatch(int threads, bool flush_denormals, std::atomic<bool>& raised)
      : threads_(threads), raised_(raised) {
    const unsigned mode = (caller_mode_ & ~kInvalid) | (flush_denormals ? kFlushDenormals : 0);
    run_on_each_thread([&] {
      saved_mode_ = _mm_getcsr();
      _mm_setcsr(mode);
    });
  }

  ~InvalidOperationWatch() {
    run_on_each_thread([&] {
      if (_mm_getcsr() & kInvalid) raised_ = true;
      // A worker that OpenMP started in the meantime has no saved mode. It inherited the watched
      // mode, and gets the caller's.
      _mm_setcsr(std::exchange(saved_mode_, std::nullopt).value_or(caller_mode_));
    });
  }

 private:
  // Bits of the MXCSR register.
  static constexpr unsigned kInvalid = 0x0001;
  static constexpr unsigned kFlushDenormals = 0x8040;

  // Unlike `parallel`, this runs `body` exactly once on each thread, however few threads OpenMP
  // grants.
  void run_on_each_thread(FunctionRef<> body) const {
    if (threads_ == 1) return body();
#pragma omp parallel num_threads(threads_)
    body();
  }

  static inline thread_local std::optional<unsigned> saved_mode_;
  const unsigned caller_mode_ = _mm_getcsr();
  const int threads_;
  std::atomic<bool>& raised_;
};

}  // namespace

bool raises_invalid_operation(int threads, bool flush_denormals, FunctionRef<> body) {
  std::atomic<bool> raised = false;
  {
    const InvalidOperationWatch watch(threads, flush_denormals, raised);
    body();
  }
  return raised;
}

void run_flushing_denormals(int threads, FunctionRef<> body) {
  if (raises_invalid_operation(threads, true, body)) body();
}

#else

void run_flushing_denormals(int, FunctionRef<> body) { body(); }

#endif

}  // namespace tenon
