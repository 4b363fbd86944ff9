// Implements the parallel loops of threads.h, on a team if one is open and otherwise on an OpenMP
// region of their own.
#include "base/team.h"

#include <omp.h>
#include <strings.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <exception>
#include <span>
#include <utility>
#include <vector>

#include "base/float_state.h"

namespace tenon {
namespace {

// One call of `parallel`. Its workers are dealt out to the threads that take part, its members.
class Loop {
 public:
  Loop(int workers, FunctionRef<int> body) : workers_(workers), body_(body) {}

  int workers() const { return workers_; }

  // Runs one member's workers in the caller's mode, and leaves the thread's own state as it was.
  void run_share(int member, int members) noexcept {
    const unsigned own_state = float_state();
    set_float_state(caller_state_ & ~kInvalidOperation);
    try {
      for (int worker = member; worker < workers_; worker += members) body_(worker);
    } catch (...) {
      if (!has_failed_.exchange(true)) failure_ = std::current_exception();
    }
    if (float_state() & kInvalidOperation) raised_invalid_.store(true, std::memory_order_relaxed);
    set_float_state(own_state);
  }

  // The caller calls this once every member has finished.
  void finish() const {
    set_float_state(caller_state_ | (raised_invalid_ ? kInvalidOperation : 0));
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  const int workers_;
  const FunctionRef<int> body_;
  const unsigned caller_state_ = float_state();
  std::atomic<bool> raised_invalid_ = false, has_failed_ = false;
  std::exception_ptr failure_;
};

// The number of threads in all of the process's open teams.
std::atomic<int> threads_in_teams = 0;

// How often a waiting thread polls before it sleeps. The settings and defaults are libgomp's, but
// a suffix of GOMP_SPINCOUNT, such as "k", is ignored.
int64_t spin_count() {
  constexpr int64_t kDefaultSpins = 300'000, kOversubscribedSpins = 100;
  static const int cpus = omp_get_num_procs();
  static const int64_t spins = []() -> int64_t {
    const char* count = std::getenv("GOMP_SPINCOUNT");
    if (count && *count >= '0' && *count <= '9') return std::atoll(count);
    const char* policy = std::getenv("OMP_WAIT_POLICY");
    return policy && strcasecmp(policy, "passive") == 0 ? 0 : kDefaultSpins;
  }();
  return threads_in_teams > cpus ? std::min(spins, kOversubscribedSpins) : spins;
}

// Where the caller posts work for one thread, and that thread reports that it has finished.
struct alignas(64) Mailbox {
  enum State : int { idle, posted };

  void await(State wanted, int64_t spins) const {
    for (int state; (state = current.load(std::memory_order_acquire)) != wanted;) {
      if (spins-- <= 0) current.wait(state, std::memory_order_acquire);
#if defined(__x86_64__)
      _mm_pause();
#endif
    }
  }

  std::atomic<int> current = idle;
  // A null loop dismisses the thread.
  Loop* loop = nullptr;
  int members = 0;
};

// The threads of one OpenMP region. Member 0 is the caller, whose mailbox is unused.
class Team {
 public:
  explicit Team(std::span<Mailbox> mailboxes) : mailboxes_(mailboxes), spins_(spin_count()) {}

  void run(Loop& loop) const {
    const int members = std::min<int>(loop.workers(), std::ssize(mailboxes_));
    post(&loop, members);
    loop.run_share(0, members);
    for (int i = 1; i < members; ++i) mailboxes_[i].await(Mailbox::idle, spins_);
  }

  void dismiss() const { post(nullptr, std::ssize(mailboxes_)); }

  // Runs the loops that are posted to one member, until it is dismissed.
  void serve(int member) const {
    Mailbox& mailbox = mailboxes_[member];
    for (bool is_dismissed = false; !is_dismissed;) {
      mailbox.await(Mailbox::posted, spins_);
      is_dismissed = !mailbox.loop;
      if (mailbox.loop) mailbox.loop->run_share(member, mailbox.members);
      mailbox.current = Mailbox::idle;
      mailbox.current.notify_one();
    }
  }

 private:
  void post(Loop* loop, int members) const {
    const std::span recipients = mailboxes_.subspan(1, members - 1);
    for (Mailbox& mailbox : recipients) {
      mailbox.loop = loop;
      mailbox.members = members;
      mailbox.current.store(Mailbox::posted, std::memory_order_release);
    }
    // One fence orders all of the stores before the checks for sleeping threads.
    std::atomic_thread_fence(std::memory_order_seq_cst);
    for (Mailbox& mailbox : recipients) mailbox.current.notify_one();
  }

  const std::span<Mailbox> mailboxes_;
  const int64_t spins_;
};

// The calling thread's team. It is null during a loop, so that a nested loop stays on its thread.
thread_local const Team* idle_team = nullptr;
thread_local int64_t loop_count = 0;

// Without a team, the loop gets a region of `region_size` threads.
void run_loop(int workers, int region_size, FunctionRef<int> body) {
  if (workers == 1) return body(0);
  ++loop_count;
  Loop loop(workers, body);
  if (const Team* team = std::exchange(idle_team, nullptr)) {
    team->run(loop);
    idle_team = team;
  } else {
    set_float_state(float_state() & ~temporary_float_mode);
#pragma omp parallel num_threads(region_size)
    loop.run_share(omp_get_thread_num(), omp_get_num_threads());
  }
  loop.finish();
}

}  // namespace

void run_with_team(int threads, FunctionRef<> body) {
  thread_local std::vector<Mailbox> own_mailboxes;
  if (std::ssize(own_mailboxes) < threads) own_mailboxes = std::vector<Mailbox>(threads);
  const std::span mailboxes = own_mailboxes;
  std::exception_ptr failure;
  threads_in_teams += threads;
#pragma omp parallel num_threads(threads)
  {
    const Team team(mailboxes.first(omp_get_num_threads()));
    if (const int member = omp_get_thread_num(); member > 0) {
      team.serve(member);
    } else {
      idle_team = &team;
      try {
        body();
      } catch (...) {
        failure = std::current_exception();
      }
      idle_team = nullptr;
      team.dismiss();
    }
  }
  threads_in_teams -= threads;
  if (failure) std::rethrow_exception(failure);
}

int64_t parallel_loop_count() { return loop_count; }

void parallel(int workers, FunctionRef<int> body) { run_loop(workers, workers, body); }

int worker_count(int threads, int64_t count, int64_t grain) {
  return static_cast<int>(std::clamp<int64_t>(count / std::max<int64_t>(grain, 1), 1, threads));
}

void parallel_for(int threads, int64_t count, int64_t grain,
                  FunctionRef<int64_t, int64_t, int> body) {
  if (count <= grain) return body(0, count, 0);
  const int workers = worker_count(threads, count, grain);
  run_loop(workers, threads, [&](int worker) {
    body(count * worker / workers, count * (worker + 1) / workers, worker);
  });
}

}  // namespace tenon
