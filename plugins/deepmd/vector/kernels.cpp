// One instruction set's kernels, in both precisions.
#include "embed.h"
#include "table.h"

namespace deepmd {
namespace {

bool is_single(const tenon_call* call) { return call->inputs[kEnv].dtype.bits == 32; }

}  // namespace

constinit const Kernels DEEPMD_KERNELS{
    [](const tenon_call* call, Job job) {
      return is_single(call) ? run_nets<float>(call, job) : run_nets<double>(call, job);
    },
    [](const tenon_call* call, Job job) {
      return is_single(call) ? run_table<float>(call, job) : run_table<double>(call, job);
    },
    [](const tenon_call* call, Job job) {
      return call->threads * (is_single(call) ? NetScratch<float>(call, job).bytes
                                              : NetScratch<double>(call, job).bytes);
    },
    [](const tenon_call* call) {
      return call->threads *
             (is_single(call) ? table_scratch<float>(call) : table_scratch<double>(call));
    }};

}  // namespace deepmd
