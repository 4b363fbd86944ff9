#include "kernel/float_mode.h"

#include <atomic>
#include <optional>
#include <utility>

#include "base/float_state.h"
#include "kernel/nan_watch.h"

namespace tenon {
namespace {

// Clears the calling thread's invalid-operation flag and adds to its mode, until it is destroyed.
class FloatModeScope {
 public:
  explicit FloatModeScope(unsigned mode) {
    temporary_float_mode |= mode & ~saved_state_;
    set_float_state((saved_state_ & ~kInvalidOperation) | mode);
  }

  ~FloatModeScope() {
    temporary_float_mode = saved_temporary_mode_;
    set_float_state(saved_state_);
  }

  bool has_raised_invalid() const { return float_state() & kInvalidOperation; }

 private:
  const unsigned saved_state_ = float_state(), saved_temporary_mode_ = temporary_float_mode;
};

#if defined(__x86_64__)

// Unlike `parallel`, this runs `body` exactly once on each thread, in that thread's own state.
void run_on_each_thread(int threads, FunctionRef<> body) {
#pragma omp parallel num_threads(threads)
  body();
}

// While it lives, the calling thread and its OpenMP workers flush denormals. The destructor sets
// `raised` if any of them had an invalid operation.
class TeamFlushScope {
 public:
  TeamFlushScope(int threads, std::atomic<bool>& raised) : threads_(threads), raised_(raised) {
    run_on_each_thread(threads_, [&] {
      saved_state_ = float_state();
      set_float_state((caller_state_ & ~kInvalidOperation) | kFlushDenormals);
    });
  }

  ~TeamFlushScope() {
    run_on_each_thread(threads_, [&] {
      if (float_state() & kInvalidOperation) raised_ = true;
      // A worker that OpenMP started in the meantime has no saved state. It inherited the flushing
      // mode, and gets the caller's own.
      set_float_state(std::exchange(saved_state_, std::nullopt).value_or(caller_state_));
    });
  }

 private:
  static inline thread_local std::optional<unsigned> saved_state_;
  const unsigned caller_state_ = float_state();
  const int threads_;
  std::atomic<bool>& raised_;
};

#endif

}  // namespace

#if defined(__x86_64__)

bool raises_invalid_operation(int threads, bool flush_denormals, FunctionRef<> body) {
  if (flush_denormals && threads > 1) {
    std::atomic<bool> raised = false;
    {
      const TeamFlushScope scope(threads, raised);
      body();
    }
    return raised;
  }
  const FloatModeScope scope(flush_denormals ? kFlushDenormals : 0);
  return raises_invalid_on_workers(threads, body);
}

#endif

// `parallel` passes the mode on to its workers.
void run_flushing_denormals(FunctionRef<> body) {
  {
    const FloatModeScope scope(kFlushDenormals);
    body();
    if (!scope.has_raised_invalid()) return;
  }
  body();
}

}  // namespace tenon
