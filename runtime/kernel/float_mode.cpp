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

// Clears the invalid-operation flag of the calling thread and its OpenMP team while it lives.
class Watch {
 public:
  Watch(int threads, bool flush_denormals, std::atomic<bool>& raised)
      : threads_(threads), raised_(raised) {
    const unsigned mode = (callers_ & ~kInvalid) | (flush_denormals ? kFlushDenormals : 0);
    on_team([&] {
      found_ = _mm_getcsr();
      _mm_setcsr(mode);
    });
  }

  ~Watch() {
    on_team([&] {
      if (_mm_getcsr() & kInvalid) raised_ = true;
      // A worker that OpenMP started meanwhile inherited the watched mode, not the caller's.
      _mm_setcsr(std::exchange(found_, std::nullopt).value_or(callers_));
    });
  }

 private:
  static constexpr unsigned kInvalid = 0x0001, kFlushDenormals = 0x8040;

  // Unlike `parallel`, this runs once on each thread however few OpenMP grants.
  void on_team(Callback<> body) const {
    if (threads_ == 1) return body();
#pragma omp parallel num_threads(threads_)
    body();
  }

  static inline thread_local std::optional<unsigned> found_;
  const unsigned callers_ = _mm_getcsr();
  const int threads_;
  std::atomic<bool>& raised_;
};

}  // namespace

bool meets_invalid(int threads, bool flush_denormals, Callback<> body) {
  std::atomic<bool> met = false;
  {
    const Watch watch(threads, flush_denormals, met);
    body();
  }
  return met;
}

void without_denormals(int threads, Callback<> body) {
  if (meets_invalid(threads, true, body)) body();
}

#else

void without_denormals(int, Callback<> body) { body(); }

#endif

}  // namespace tenon
