#include "base/threads.h"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <exception>
#include <vector>

namespace tenon {
namespace {

struct ForkLocks {
  std::mutex guard;
  std::vector<std::mutex*> mutexes;
};

ForkLocks& fork_locks() {
  static auto* locks = new ForkLocks;
  return *locks;
}

void before_fork() {
  // A child would wait forever for OpenMP workers that it did not inherit. So the workers are
  // stopped here, and parent and child each restart them at their next parallel region.
  omp_pause_resource_all(omp_pause_soft);
  fork_locks().guard.lock();
  for (std::mutex* mutex : fork_locks().mutexes) mutex->lock();
}

void after_fork() {
  for (std::mutex* mutex : fork_locks().mutexes) mutex->unlock();
  fork_locks().guard.unlock();
}

[[maybe_unused]] const int fork_handlers = pthread_atfork(before_fork, after_fork, after_fork);

}  // namespace

ForkSafeMutex::ForkSafeMutex() {
  const std::lock_guard lock(fork_locks().guard);
  fork_locks().mutexes.push_back(this);
}

void parallel(int workers, FunctionRef<int> body) {
  if (workers == 1) return body(0);
  std::exception_ptr failure;
#pragma omp parallel num_threads(workers)
  try {
    for (int worker = omp_get_thread_num(); worker < workers; worker += omp_get_num_threads()) {
      body(worker);
    }
  } catch (...) {
#pragma omp critical(tenon_failure)
    failure = std::current_exception();
  }
  if (failure) std::rethrow_exception(failure);
}

int worker_count(int threads, int64_t count, int64_t grain) {
  return static_cast<int>(std::clamp<int64_t>(count / std::max<int64_t>(grain, 1), 1, threads));
}

void parallel_for(int threads, int64_t count, int64_t grain,
                  FunctionRef<int64_t, int64_t, int> body) {
  if (count <= grain) return body(0, count, 0);
  const int workers = worker_count(threads, count, grain);
  // libgomp terminates the threads that a smaller team leaves out, so the team always has its full
  // size.
  parallel(workers == 1 ? 1 : threads, [&](int worker) {
    if (worker < workers) body(count * worker / workers, count * (worker + 1) / workers, worker);
  });
}

OmpThreadScope::OmpThreadScope(int threads) : previous_(omp_get_max_threads()) {
  omp_set_num_threads(threads);
}

OmpThreadScope::~OmpThreadScope() { omp_set_num_threads(previous_); }

}  // namespace tenon
