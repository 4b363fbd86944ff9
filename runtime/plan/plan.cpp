#include "plan/plan.h"

#include <unistd.h>

#include <algorithm>

#include "base/too_large.h"
#include "plan/arena.h"
#include "plan/schedule.h"
#include "plan/selector.h"

namespace tenon {
namespace {

using Home = Schedule::Buffer::Home;

// Roughly what a layout weighs, with its two lists.
constexpr int64_t kLayoutBytes = 192;

// Where each buffer starts. One in the arena lives from its first call to its last.
std::vector<Plan::Place> place_buffers(const Schedule& schedule, const FoldedGraph& graph,
                                       const Sizes& sizes, Plan& plan) {
  const size_t arena_root = plan.inputs.size() + plan.outputs.size();
  std::vector<Plan::Place> places;
  for (const auto& [home, index, bytes] : schedule.buffers) {
    size_t root = home == Home::input ? index : arena_root;
    if (home == Home::output) root = plan.inputs.size() + index;
    if (home == Home::constant) {
      const Constant& constant = graph.constants.at(index);
      plan.constants.push_back({constant.data, constant.storage.get()});
      root += plan.constants.size();
    }
    places.push_back({root, 0, true});
  }

  std::vector<int64_t> uses(places.size());
  for (const Schedule::Call& call : schedule.calls) {
    for (const auto& [buffer, offset] : call.operands) ++uses[buffer];
  }
  Arena arena;
  std::vector<bool> is_placed(places.size());
  for (const Schedule::Call& call : schedule.calls) {
    for (const auto& [buffer, offset] : call.operands) {
      const int64_t bytes = schedule.buffers[buffer].bytes;
      if (places[buffer].root != arena_root || bytes == 0 || is_placed[buffer]) continue;
      places[buffer].offset = arena.take(bytes);
      is_placed[buffer] = true;
      check_memory(arena.bytes(), sizes);
    }
    for (const auto& [buffer, offset] : call.operands) {
      if (--uses[buffer] > 0 || !is_placed[buffer]) continue;
      arena.give(places[buffer].offset, schedule.buffers[buffer].bytes);
    }
  }
  plan.arena_bytes = arena.bytes();
  return places;
}

void add_steps(Schedule& schedule, std::vector<Plan::Place> places, PlanOptions options,
               Plan& plan) {
  Selector select(options.use_onednn);
  std::vector<std::shared_ptr<const Selection>> selections;
  for (Signature& signature : schedule.signatures)
    selections.push_back(select(std::move(signature)));
  plan.steps.reserve(schedule.calls.size());
  for (const Schedule::Call& call : schedule.calls) {
    Plan::Step& step = plan.steps.emplace_back(selections[call.signature]);
    const size_t inputs = step.selection->signature.inputs.size();
    step.operands.reserve(call.operands.size());
    for (const auto& [buffer, offset] : call.operands) {
      if (step.operands.size() >= inputs) places[buffer].is_unchanged = false;
      step.operands.push_back(places[buffer]);
      step.operands.back().offset += offset;
    }
    plan.scratch_bytes = std::max(plan.scratch_bytes, step.selection->kernel.scratch.bytes());
    plan.footprint += sizeof step + step.operands.capacity() * sizeof(Plan::Place);
  }
  plan.footprint += select.footprint();
}

}  // namespace

Plan make_plan(const FoldedGraph& graph, const Sizes& sizes, std::span<const Layout* const> inputs,
               PlanOptions options) {
  Schedule schedule = make_schedule(graph, sizes, inputs, options);
  Plan plan{.outputs = schedule.outputs,
            .output_orders = schedule.output_orders,
            .row_major = options.row_major,
            .is_updated = std::vector<bool>(inputs.size()),
            .has_updates = !graph.graph.updates.empty()};
  for (const Layout* layout : inputs) {
    plan.inputs.push_back(*layout);
    plan.extents.push_back(layout->extent());
  }
  for (const Update& update : graph.graph.updates) plan.is_updated[update.input] = true;
  plan.footprint = sizeof plan + kLayoutBytes * (plan.inputs.size() + plan.outputs.size());

  std::vector<Plan::Place> places = place_buffers(schedule, graph, sizes, plan);
  int64_t bytes = plan.arena_bytes;
  for (const Layout& output : plan.outputs) check_memory(bytes += output.bytes(), sizes);
  add_steps(schedule, std::move(places), options, plan);
  check_memory(bytes + plan.scratch_bytes, sizes);
  return plan;
}

void check_memory(int64_t bytes, const Sizes& sizes) {
  static const int64_t memory = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  if (bytes <= memory) return;
  const std::string fault = "a run needs " + std::to_string(bytes >> 20) +
                            " MiB or more, and this machine has " + std::to_string(memory >> 20);
  if (!sizes.bound_count()) throw sizes.misfit(fault);
  throw TooLarge(fault + ". Use a smaller batch, or smaller inputs.");
}

void run_step(const Selection& selection, std::span<const Operand> inputs,
              std::span<const Operand> outputs, std::byte* scratch) {
  try {
    selection.run(inputs, outputs, scratch);
  } catch (const Error& error) {
    throw Error(error.kind, selection.signature.op + ": " + error.what());
  }
}

}  // namespace tenon
