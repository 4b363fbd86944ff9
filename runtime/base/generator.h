// The random generator that graphs draw from. Its state is a seed and a count of draws.
#pragma once

#include <cstdint>

namespace tenon {

struct GeneratorState {
  uint64_t seed, draws;
};

// Returns the state of this thread's generator, and advances it by one draw.
GeneratorState next_draw();

// Restarts this thread's generator. Until then, its seed comes from the operating system.
void seed_generator(uint64_t seed);

// These make graphs draw from a state that the caller owns: in the whole process, or on this thread
// alone. Null returns this thread to the process's generator.
void set_process_generator(GeneratorState* state);
void set_thread_generator(GeneratorState* state);

}  // namespace tenon
