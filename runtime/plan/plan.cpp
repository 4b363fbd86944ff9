#include "plan/plan.h"

#include <unistd.h>

#include <algorithm>
#include <unordered_set>

#include "kernel/schema.h"
#include "plan/arena.h"
#include "plan/kernel_cache.h"
#include "plan/schedule.h"

namespace tenon {
namespace {

using Region = Schedule::Buffer::Region;

// The approximate memory of a `Layout` with its two vectors.
constexpr int64_t kLayoutBytes = 192;

// Returns where each buffer starts. A buffer in the arena lives from the first call that uses it to
// the last.
std::vector<Plan::OperandLocation> allocate_buffers(const Schedule& schedule,
                                                    const FoldedGraph& graph,
                                                    const SizeEnvironment& sizes, Plan& plan) {
  const size_t arena_base = plan.inputs.size() + plan.outputs.size();
  std::vector<Plan::OperandLocation> locations;
  for (const auto& [region, index, bytes] : schedule.buffers) {
    size_t base = region == Region::input ? index : arena_base;
    if (region == Region::output) base = plan.inputs.size() + index;
    if (region == Region::constant) {
      const Constant& constant = graph.constants.at(index);
      plan.constants.push_back({constant.data, constant.storage.get()});
      base += plan.constants.size();
    }
    locations.push_back({base, 0, true});
  }

  std::vector<int64_t> uses(locations.size());
  for (const Schedule::ScheduledCall& call : schedule.calls) {
    for (const auto& [buffer, offset] : call.operands) ++uses[buffer];
  }
  ArenaPlanner arena;
  std::vector<bool> is_allocated(locations.size());
  for (const Schedule::ScheduledCall& call : schedule.calls) {
    for (const auto& [buffer, offset] : call.operands) {
      const int64_t bytes = schedule.buffers[buffer].bytes;
      if (locations[buffer].base != arena_base || bytes == 0 || is_allocated[buffer]) continue;
      locations[buffer].offset = arena.allocate(bytes);
      is_allocated[buffer] = true;
      check_memory(arena.bytes(), sizes);
    }
    for (const auto& [buffer, offset] : call.operands) {
      if (--uses[buffer] > 0 || !is_allocated[buffer]) continue;
      arena.free(locations[buffer].offset, schedule.buffers[buffer].bytes);
    }
  }
  plan.arena_bytes = arena.bytes();
  return locations;
}

void add_kernel_calls(Schedule& schedule, std::vector<Plan::OperandLocation> locations,
                      PlanOptions options, Plan& plan) {
  KernelCache kernels(options.use_onednn);
  std::unordered_set<const Selection*> counted;
  plan.calls.reserve(schedule.calls.size());
  for (const Schedule::ScheduledCall& call : schedule.calls) {
    std::shared_ptr<const Selection>& selection = call.kernel->selection;
    if (!selection) selection = kernels.select(std::move(call.kernel->signature));
    // A kernel counts in each plan that shares it, since any one of them may outlive the others.
    if (counted.insert(selection.get()).second)
      plan.memory_bytes += kSelectionBytes + selection->kernel.memory_bytes;
    Plan::KernelCall& planned = plan.calls.emplace_back(selection);
    const std::string& op = selection->signature.op;
    const bool is_built_in = find_schema(op);
    planned.can_join_team = is_built_in && selection->backend == Backend::native;
    plan.is_repeatable &= is_built_in && op != "next_draw";
    const size_t input_count = planned.selection->signature.inputs.size();
    planned.operands.reserve(call.operands.size());
    for (const auto& [buffer, offset] : call.operands) {
      const bool is_output = planned.operands.size() >= input_count;
      if (is_output) locations[buffer].is_unchanged = false;
      planned.operands.push_back(locations[buffer]);
      planned.operands.back().offset += offset;
    }
    plan.scratch_bytes = std::max(plan.scratch_bytes, planned.selection->kernel.scratch.bytes());
    plan.memory_bytes +=
        sizeof planned + planned.operands.capacity() * sizeof(Plan::OperandLocation);
  }
}

}  // namespace

Plan make_plan(const FoldedGraph& graph, const SizeEnvironment& sizes,
               std::span<const Layout* const> inputs, PlanOptions options,
               LoweredNodeCache& lowered_nodes) try {
  Schedule schedule = make_schedule(graph, sizes, inputs, options, lowered_nodes);
  Plan plan{.outputs = schedule.outputs,
            .output_orders = schedule.output_orders,
            .row_major = options.row_major,
            .cache_capacity = options.cache_capacity,
            .is_updated = std::vector<bool>(inputs.size()),
            .has_updates = !graph.graph.updates.empty(),
            .is_repeatable = graph.graph.updates.empty()};
  for (const Layout* layout : inputs) {
    plan.inputs.push_back(*layout);
    plan.extents.push_back(layout->extent());
  }
  for (const InputUpdate& update : graph.graph.updates) plan.is_updated[update.input] = true;
  plan.memory_bytes = sizeof plan + kLayoutBytes * (plan.inputs.size() + plan.outputs.size());

  std::vector<Plan::OperandLocation> locations = allocate_buffers(schedule, graph, sizes, plan);
  int64_t bytes = plan.arena_bytes;
  for (const Layout& output : plan.outputs) {
    bytes += output.bytes();
    check_memory(bytes, sizes);
  }
  add_kernel_calls(schedule, std::move(locations), options, plan);
  check_memory(bytes + plan.scratch_bytes, sizes);
  lowered_nodes.drop_unused();
  return plan;
} catch (...) {
  // A kernel that failed to prepare has lost its signature.
  lowered_nodes.clear();
  throw;
}

void check_memory(int64_t bytes, const SizeEnvironment& sizes) {
  static const int64_t memory = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  if (bytes <= memory) return;
  const std::string problem = "a run needs " + std::to_string(bytes >> 20) +
                              " MiB or more, and this machine has " + std::to_string(memory >> 20) +
                              " MiB";
  if (!sizes.bound_count()) throw sizes.inconsistency_error(problem);
  throw OutOfMemory(problem + ". Use a smaller batch, or smaller inputs.");
}

void run_selection(const Selection& selection, std::span<const Operand> inputs,
                   std::span<const Operand> outputs, std::byte* scratch) {
  try {
    selection.run(inputs, outputs, scratch);
  } catch (const Error& error) {
    throw Error(error.kind, selection.signature.op + ": " + error.what());
  }
}

}  // namespace tenon
