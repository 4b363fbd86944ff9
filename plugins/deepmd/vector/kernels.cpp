// The kernel table of one instruction set, for float32 and float64. CMake compiles this file once
// for each instruction set, with DEEPMD_KERNELS set to the table's name.
//
// Each thread runs a worker on a range of atoms. It sums the weights' gradients in its own scratch,
// and those sums are added up at the end.
#include "angles.h"
#include "embed.h"
#include "embed_attention.h"
#include "gated_series.h"
#include "gated_table.h"
#include "series.h"
#include "symmetric.h"
#include "table.h"

namespace deepmd {
namespace {

// The size of one thread's scratch, which starts with its sums of the weight gradients.
template <template <class> class Worker, class T>
struct ThreadScratch {
  ThreadScratch(const tenon_call* call, EmbedMode mode) {
    const auto& tensor = call->inputs[kWeights];
    const int64_t size =
        std::reduce(tensor.shape, tensor.shape + tensor.ndim, int64_t{1}, std::multiplies());
    weights = mode >= EmbedMode::weight_gradient ? size : 0;
    ScratchAllocator allocator;
    allocator.take<T>(weights);
    const Worker<T> worker(call, mode, allocator);
    bytes = allocator.bytes();
  }

  int64_t weights, bytes;
};

template <template <class> class Worker, class T>
int run_workers(const tenon_call* call, EmbedMode mode) {
  const ThreadScratch<Worker, T> per_thread(call, mode);
  const auto thread_scratch = [&](int worker) {
    return reinterpret_cast<T*>(static_cast<char*>(call->scratch) + worker * per_thread.bytes);
  };
  for (int worker = 0; worker < call->threads; ++worker) {
    std::fill_n(thread_scratch(worker), per_thread.weights, 0);
  }
  const int status =
      parallel(call, call->inputs[kEnv].shape[0], 1, [&](int64_t begin, int64_t end, int worker) {
        ScratchAllocator allocator(thread_scratch(worker));
        T* grad_weights = allocator.take<T>(per_thread.weights);
        Worker<T>(call, mode, allocator)
            .run(begin, end, per_thread.weights ? grad_weights : nullptr);
      });
  T* result = output<T>(call, 0);
  std::fill_n(result, per_thread.weights, 0);
  for (int worker = 0; worker < call->threads; ++worker) {
    for (int64_t i = 0; i < per_thread.weights; ++i) result[i] += thread_scratch(worker)[i];
  }
  return status;
}

bool is_float32(const tenon_call* call) { return call->inputs[kEnv].dtype.bits == 32; }

template <template <class> class Worker>
constexpr Kernel kKernel{
    [](const tenon_call* call, EmbedMode mode) {
      return is_float32(call) ? run_workers<Worker, float>(call, mode)
                              : run_workers<Worker, double>(call, mode);
    },
    [](const tenon_call* call, EmbedMode mode) {
      return call->threads * (is_float32(call) ? ThreadScratch<Worker, float>(call, mode).bytes
                                               : ThreadScratch<Worker, double>(call, mode).bytes);
    }};

}  // namespace

constinit const KernelTable DEEPMD_KERNELS{kKernel<NetWorker>,         kKernel<SeriesWorker>,
                                           kKernel<TableWorker>,       kKernel<AngleNetWorker>,
                                           kKernel<AngleSeriesWorker>, kKernel<AngleTableWorker>,
                                           kKernel<AttentionWorker>,   kKernel<GatedSeriesWorker>,
                                           kKernel<GatedTableWorker>,  kSymmetricKernel};

}  // namespace deepmd
