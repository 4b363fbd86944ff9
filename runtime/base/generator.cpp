#include "base/generator.h"

#include <atomic>
#include <random>

namespace tenon {
namespace {

GeneratorState* process_state = nullptr;
thread_local GeneratorState* thread_state = nullptr;

uint64_t system_seed() {
  std::random_device device;
  return uint64_t{device()} << 32 | device();
}

GeneratorState& current_state() {
  if (thread_state) return *thread_state;
  if (process_state) return *process_state;
  static GeneratorState own_state{system_seed(), 0};
  return own_state;
}

}  // namespace

GeneratorState next_draw() {
  GeneratorState& state = current_state();
  return {std::atomic_ref(state.seed).load(), std::atomic_ref(state.draws).fetch_add(1)};
}

void seed_generator(uint64_t seed) {
  GeneratorState& state = current_state();
  std::atomic_ref(state.seed).store(seed);
  std::atomic_ref(state.draws).store(0);
}

void set_process_generator(GeneratorState* state) { process_state = state; }

void set_thread_generator(GeneratorState* state) { thread_state = state; }

}  // namespace tenon
