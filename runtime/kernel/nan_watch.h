// Detects invalid operations on OpenMP's workers, where oneDNN may have turned a NaN into a number.
//
// Reading the workers' flags takes a parallel region. The flags are sticky, so a run that can be
// repeated reads them only once, at its end.
#pragma once

#include <cstdint>
#include <utility>

#include "base/threads.h"

namespace tenon {

// Runs `body`, which starts OpenMP regions of `threads` threads, and returns whether it raised the
// invalid-operation flag on any of them. The caller's own flag must be clear. `body` may run twice.
// Under a `NanWatch`, the answer covers only the calling thread.
bool raises_invalid_on_workers(int threads, FunctionRef<> body);

// Takes over the check of the workers' flags for all the kernels of one run.
class NanWatch {
 public:
  // While this lives, the calling thread's kernels leave the check to `watch`, unless that is null.
  class Scope {
   public:
    explicit Scope(NanWatch* watch) : outer_(std::exchange(current_, watch)) {}
    ~Scope() { current_ = outer_; }
    Scope(const Scope&) = delete;

   private:
    NanWatch* const outer_;
  };

  explicit NanWatch(int threads) : threads_(threads) {}

  // Returns whether the run's results are valid. If not, repeat it without a watch.
  bool finish() const;

 private:
  friend bool raises_invalid_on_workers(int, FunctionRef<>);

  void start();

  static inline thread_local NanWatch* current_ = nullptr;
  const int threads_;
  // This is 0 until a kernel needs the watch.
  uint64_t id_ = 0;
  int64_t count_at_start_ = 0;
};

}  // namespace tenon
