#pragma once

#include <memory>

#include "kernel/selection.h"
#include "plan/folding.h"
#include "plan/sizes.h"

namespace tenon {

struct PlanOptions {
  int threads = 1;
  bool use_onednn = true;
  // Otherwise each output is in its value's order.
  bool row_major = true;
  // An updated input may share memory with another input, so none is written before the end.
  bool inputs_overlap = false;
};

// The kernels of a graph for inputs of given layouts, with the place of every operand. It is
// immutable, and reads the constants of the graph that it was made from.
struct Plan {
  struct Place {
    // Roots are numbered: the inputs, the outputs, the arena, then the constants.
    size_t root;
    int64_t offset;
    // The root's storage still holds what it did before the run, so its packed copies are current.
    bool is_unchanged;
  };
  struct Step {
    std::shared_ptr<const Selection> selection;
    // The inputs, then the outputs.
    std::vector<Place> operands;
  };

  std::vector<Layout> inputs, outputs;
  std::vector<Dims> output_orders;
  bool row_major;
  // For each input, the bytes that it spans and whether the plan writes them.
  std::vector<std::pair<int64_t, int64_t>> extents;
  std::vector<bool> is_updated;
  bool has_updates;

  std::vector<Operand> constants;
  std::vector<Step> steps;
  int64_t arena_bytes = 0, scratch_bytes = 0;
  // Roughly the memory of the plan itself.
  int64_t footprint = 0;
};

// For a graph with no control nodes. Checks every node before it prepares any kernel.
Plan make_plan(const FoldedGraph& graph, const Sizes& sizes, std::span<const Layout* const> inputs,
               PlanOptions options);

// Throws if the machine has less memory than this.
void check_memory(int64_t bytes, const Sizes& sizes);

// Runs a kernel, and adds its op's name to an error.
void run_step(const Selection& selection, std::span<const Operand> inputs,
              std::span<const Operand> outputs, std::byte* scratch);

}  // namespace tenon
