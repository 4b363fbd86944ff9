#include "kernel/nan_watch.h"

#include <omp.h>

#include <atomic>

#include "base/float_state.h"

namespace tenon {
namespace {

// The number of times that the calling thread has found a flag on its team.
thread_local int64_t invalid_flag_count = 0;
// The latest watch that this thread was present at the start of.
thread_local uint64_t watch_id = 0;

// Clears the invalid-operation flag on every thread. Returns whether any of them had it, or
// returned true from `is_suspect`.
template <class Test>
bool take_flags(int threads, const Test& is_suspect) {
  std::atomic<bool> found = false;
#pragma omp parallel num_threads(threads)
  if (is_suspect() || float_state() & kInvalidOperation) {
    found = true;
    set_float_state(float_state() & ~kInvalidOperation);
  }
  invalid_flag_count += found;
  return found;
}

bool take_flags(int threads) {
  return take_flags(threads, [] { return false; });
}

}  // namespace

bool raises_invalid_on_workers(int threads, FunctionRef<> body) {
  NanWatch* const watch = NanWatch::current_;
  const bool is_watched = watch && watch->threads_ == threads;
  if (is_watched && !watch->id_) watch->start();
  body();
  if (is_watched || threads == 1) return float_state() & kInvalidOperation;
  // The workers' flags are nearly always clear, so no region clears them beforehand. One that is
  // set may be left from earlier work, which a second run tells.
  if (!take_flags(threads)) return false;
  body();
  return take_flags(threads);
}

void NanWatch::start() {
  static std::atomic<uint64_t> watch_count = 0;
  id_ = ++watch_count;
  take_flags(threads_, [&] {
    watch_id = id_;
    return false;
  });
  count_at_start_ = invalid_flag_count;
}

bool NanWatch::finish() const {
  if (!id_) return true;
  const unsigned caller_state = float_state();
  set_float_state(caller_state & ~kInvalidOperation);
  // A smaller region makes libgomp replace threads, and their flags are lost with them.
  // With OMP_DYNAMIC, this region may itself miss some threads.
  take_flags(threads_, [&] { return watch_id != id_ || omp_get_num_threads() < threads_; });
  set_float_state(caller_state);
  // A kernel outside the scope may have taken a flag, too.
  return invalid_flag_count == count_at_start_;
}

}  // namespace tenon
