// The last stage of planning: gives each buffer of a `Schedule` an address, and each call a kernel.
#pragma once

#include <memory>

#include "kernel/selection.h"
#include "plan/constant_folding.h"
#include "plan/lowered_node.h"
#include "plan/sizes.h"

namespace tenon {

struct PlanOptions {
  int threads = 1;
  bool use_onednn = true;
  // If this is false, each output keeps the memory order that the graph gives it.
  bool row_major = true;
  // Set if an updated input may alias another input. No input is then written before the end of the
  // run.
  bool inputs_alias = false;
  // If this is positive, the input of each `Extension` is the start of a row-major tensor with this
  // many rows. Its output is a longer part of that tensor, and so has no memory of its own.
  int64_t cache_capacity = 0;
};

// The kernel calls that run a graph on inputs of given layouts, with the location of every operand.
// A plan is immutable, and points into the constants of the graph that it was made from.
struct Plan {
  struct OperandLocation {
    // Indexes a run's base addresses: the inputs, the outputs, the arena, then the constants.
    size_t base;
    int64_t offset;
    // Whether the run has not yet written this memory, so that cached packed copies of it are
    // current.
    bool is_unchanged;
  };
  struct KernelCall {
    std::shared_ptr<const Selection> selection;
    // The inputs, then the outputs.
    std::vector<OperandLocation> operands;
    // Whether the kernel is known to use OpenMP only through `parallel`. See base/team.h.
    bool can_join_team;
  };

  std::vector<Layout> inputs, outputs;
  std::vector<Dims> output_orders;
  bool row_major;
  int64_t cache_capacity;
  // For each input: the byte range that it spans, and whether the plan writes it.
  std::vector<std::pair<int64_t, int64_t>> extents;
  std::vector<bool> is_updated;
  bool has_updates;
  // Whether a run has no effect but its outputs: no update, random draw or plug-in.
  bool is_repeatable;

  std::vector<Operand> constants;
  std::vector<KernelCall> calls;
  int64_t arena_bytes = 0, scratch_bytes = 0;
  // The approximate memory that the plan and its kernels hold, in bytes.
  int64_t memory_bytes = 0;
};

// Plans a graph that has no control nodes. It validates every node before it prepares any kernel.
// `lowered_nodes` must serve only this graph, with one `threads` and one `use_onednn`.
Plan make_plan(const FoldedGraph& graph, const SizeEnvironment& sizes,
               std::span<const Layout* const> inputs, PlanOptions options,
               LoweredNodeCache& lowered_nodes);

// Throws if the machine has less physical memory than `bytes`.
void check_memory(int64_t bytes, const SizeEnvironment& sizes);

// Runs a kernel, and prefixes any error with the op's name.
void run_selection(const Selection& selection, std::span<const Operand> inputs,
                   std::span<const Operand> outputs, std::byte* scratch);

}  // namespace tenon
