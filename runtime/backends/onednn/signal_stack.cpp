#include "backends/onednn/signal_stack.h"

#include <signal.h>

#include <memory>

#include "backends/onednn/known_bugs.h"

namespace tenon::onednn {
namespace {

// The alternate signal stack of the thread that constructs it, unless that thread already has one.
class SignalStack {
 public:
  SignalStack() {
    if (!(current().ss_flags & SS_DISABLE)) return;
    memory_ = std::make_unique_for_overwrite<std::byte[]>(kBytes);
    const stack_t stack{.ss_sp = memory_.get(), .ss_size = kBytes};
    sigaltstack(&stack, nullptr);
  }

  ~SignalStack() {
    const stack_t disabled{.ss_flags = SS_DISABLE};
    if (memory_ && current().ss_sp == memory_.get()) sigaltstack(&disabled, nullptr);
  }

 private:
  static constexpr size_t kBytes = 256 << 10;

  static stack_t current() {
    stack_t stack{};
    sigaltstack(nullptr, &stack);
    return stack;
  }

  std::unique_ptr<std::byte[]> memory_;
};

}  // namespace

void ensure_signal_stacks(int threads) {
  thread_local int covered_threads = 0;
  if (threads <= covered_threads) return;
  covered_threads = threads;
  if (has_bug_fixed_in(3, 11, 2)) parallel(threads, [](int) { thread_local SignalStack stack; });
}

}  // namespace tenon::onednn
