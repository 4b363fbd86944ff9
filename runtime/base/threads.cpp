#include "base/threads.h"

#include <omp.h>
#include <pthread.h>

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

OmpThreadScope::OmpThreadScope(int threads) : previous_(omp_get_max_threads()) {
  omp_set_num_threads(threads);
}

OmpThreadScope::~OmpThreadScope() { omp_set_num_threads(previous_); }

}  // namespace tenon
