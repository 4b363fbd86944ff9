// Parallel loops on OpenMP, and locks that survive a fork.
#pragma once

#include <cstdint>
#include <mutex>
#include <type_traits>

namespace tenon {

// A non-owning reference to a callable. Unlike std::function, it never allocates.
template <class... Args>
class FunctionRef {
 public:
  template <class Body>
    requires(!std::is_same_v<Body, FunctionRef>)
  FunctionRef(const Body& body)
      : body_(&body),
        call_([](const void* body, Args... args) { (*static_cast<const Body*>(body))(args...); }) {}

  void operator()(Args... args) const { call_(body_, args...); }

 private:
  const void* body_;
  void (*call_)(const void*, Args...);
};

// The number of elements of memory-bound work below which a second thread costs more than it saves.
constexpr int64_t kGrainSize = 1 << 15;

// Runs `body(worker)` for each worker in [0, workers), concurrently as far as OpenMP grants the
// threads. Each worker has the caller's floating-point mode, and the caller gets its exceptions and
// its invalid-operation flag. Prefer `parallel_for`, which keeps OpenMP's team at one size.
void parallel(int workers, FunctionRef<int> body);

// Splits [0, count) evenly into at most `threads` ranges of at least `grain` items, and runs
// `body(begin, end, worker)` on each. The split depends only on the arguments, so it is
// reproducible.
void parallel_for(int threads, int64_t count, int64_t grain,
                  FunctionRef<int64_t, int64_t, int> body);

// Returns the number of ranges that `parallel_for` makes.
int worker_count(int threads, int64_t count, int64_t grain);

// Sets OpenMP's thread count for oneDNN while it lives, and then restores the count for other
// libraries that share the OpenMP runtime.
class OmpThreadScope {
 public:
  explicit OmpThreadScope(int threads);
  ~OmpThreadScope();
  OmpThreadScope(const OmpThreadScope&) = delete;

 private:
  int previous_;
};

// A mutex that is locked around fork(), so that a child never inherits it while another thread
// holds it. It must never be destroyed, and never be locked while another ForkSafeMutex is held.
class ForkSafeMutex : public std::mutex {
 public:
  ForkSafeMutex();
};

}  // namespace tenon
