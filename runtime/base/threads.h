#pragma once

#include <cstdint>
#include <mutex>
#include <type_traits>

namespace tenon {

// A borrowed callable. Unlike std::function it never allocates.
template <class... Args>
class Callback {
 public:
  template <class Body>
    requires(!std::is_same_v<Body, Callback>)
  Callback(const Body& body)
      : body_(&body),
        call_([](const void* body, Args... args) { (*static_cast<const Body*>(body))(args...); }) {}

  void operator()(Args... args) const { call_(body_, args...); }

 private:
  const void* body_;
  void (*call_)(const void*, Args...);
};

// Elements of memory-bound work below which a second thread costs more than it saves.
constexpr int64_t kGrain = 1 << 15;

// Runs `body(worker)` for each worker in [0, workers), at once where OpenMP grants the threads.
// An exception in any of them is rethrown here.
void parallel(int workers, Callback<int> body);

// Splits [0, count) into at most `threads` even ranges of at least `grain`, and runs
// `body(begin, end, worker)` on each. The split depends on the arguments alone.
void parallel_for(int threads, int64_t count, int64_t grain, Callback<int64_t, int64_t, int> body);

// The number of ranges that `parallel_for` makes.
int worker_count(int threads, int64_t count, int64_t grain);

// Sets OpenMP's thread count for oneDNN, and restores it for whoever shares the runtime.
class ThreadScope {
 public:
  explicit ThreadScope(int threads);
  ~ThreadScope();
  ThreadScope(const ThreadScope&) = delete;

 private:
  int previous_;
};

// A mutex that is held across fork, so that a child never inherits it locked. It must never be
// destroyed, and never be taken while another of its kind is held.
class ForkSafeMutex : public std::mutex {
 public:
  ForkSafeMutex();
};

}  // namespace tenon
