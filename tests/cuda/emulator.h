// Runs a CUDA kernel on the CPU. A warp's lanes are coroutines, and a shuffle is their barrier.
// Blocks and lanes run from last to first, since a GPU promises no order.
#include <setjmp.h>
#include <ucontext.h>

#include <cstring>
#include <utility>

#define __device__
#define __global__

struct {
  unsigned x;
} threadIdx, blockIdx, blockDim;

namespace emulator {

constexpr int kWarp = 32;
enum Fault { kNone, kArguments, kDivergence };

struct Lane {
  jmp_buf context;
  bool is_done;
  int shuffles;
  // Double-buffered: a lane may be one shuffle ahead of the lanes that read its previous value.
  char shuffle_values[2][8];
  alignas(16) char stack[1 << 16];
} lanes[kWarp];

jmp_buf scheduler;
void (*body)();
void** arguments;
int current;
Fault fault;

void yield() {
  if (!_setjmp(lanes[current].context)) _longjmp(scheduler, 1);
}

void lane_main() {
  for (;;) {
    yield();
    body();
    lanes[current].is_done = true;
  }
}

void start_lane() {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {lanes[current].stack, 0, sizeof lanes[current].stack};
  makecontext(&context, lane_main, 0);
  if (!_setjmp(scheduler)) setcontext(&context);
}

void resume_lane() {
  if (!_setjmp(scheduler)) _longjmp(lanes[current].context, 1);
}

void run_warp(unsigned first_thread) {
  for (Lane& lane : lanes) lane.is_done = false, lane.shuffles = 0;
  for (int done = 0; done < kWarp && !fault;) {
    for (current = kWarp - 1; current >= 0; --current) {
      threadIdx.x = first_thread + current;
      resume_lane();
      done += lanes[current].is_done;
    }
    if (done % kWarp) fault = kDivergence;
  }
}

template <class T>
T exchange(unsigned mask, T value, int source) {
  if (mask != ~0u || source < 0 || source >= kWarp) fault = kDivergence, source = 0;
  const int turn = lanes[current].shuffles++ % 2;
  std::memcpy(lanes[current].shuffle_values[turn], &value, sizeof value);
  yield();
  std::memcpy(&value, lanes[source].shuffle_values[turn], sizeof value);
  return value;
}

template <auto kernel, class... Types, size_t... kIndices>
void call(void (*)(Types...), std::index_sequence<kIndices...>) {
  kernel(*static_cast<Types*>(arguments[kIndices])...);
}

template <auto kernel, class... Types>
Fault launch(void (*)(Types...), unsigned first_block, unsigned blocks, unsigned threads,
             void** values, const int* sizes, int count) {
  const int expected[] = {sizeof(Types)...};
  if (count != sizeof...(Types) || std::memcmp(sizes, expected, sizeof expected)) return kArguments;
  body = [] { call<kernel>(kernel, std::index_sequence_for<Types...>()); };
  arguments = values, blockDim.x = threads, fault = kNone;
  for (current = 0; current < kWarp; ++current) start_lane();
  for (blockIdx.x = blocks; blockIdx.x-- > first_block;) {
    for (unsigned end = threads; end > 0; end -= kWarp) run_warp(end - kWarp);
  }
  return fault;
}

}  // namespace emulator

template <class T>
T __shfl_sync(unsigned mask, T value, int lane) {
  return emulator::exchange(mask, value, lane);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned distance) {
  const int own = emulator::current, source = own - static_cast<int>(distance);
  return emulator::exchange(mask, value, distance >= 32 ? -1 : source < 0 ? own : source);
}

#define EMULATE(kernel)                                                                          \
  extern "C" int launch_##kernel(unsigned first_block, unsigned blocks, unsigned threads,        \
                                 void** values, const int* sizes, int count) {                   \
    return emulator::launch<kernel>(kernel, first_block, blocks, threads, values, sizes, count); \
  }
