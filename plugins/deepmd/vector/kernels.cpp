// The kernel table of one instruction set, for float32 and float64. CMake compiles this file once
// for each instruction set, with DEEPMD_KERNELS set to the table's name.
#include "embed.h"
#include "table.h"

namespace deepmd {
namespace {

bool is_float32(const tenon_call* call) { return call->inputs[kEnv].dtype.bits == 32; }

}  // namespace

constinit const KernelTable DEEPMD_KERNELS{
    [](const tenon_call* call, EmbedMode mode) {
      return is_float32(call) ? run_nets<float>(call, mode) : run_nets<double>(call, mode);
    },
    [](const tenon_call* call, EmbedMode mode) {
      return is_float32(call) ? run_table<float>(call, mode) : run_table<double>(call, mode);
    },
    [](const tenon_call* call, EmbedMode mode) {
      return call->threads * (is_float32(call) ? NetScratch<float>(call, mode).bytes
                                               : NetScratch<double>(call, mode).bytes);
    },
    [](const tenon_call* call) {
      return call->threads *
             (is_float32(call) ? table_scratch<float>(call) : table_scratch<double>(call));
    }};

}  // namespace deepmd
