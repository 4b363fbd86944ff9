// A graph with branches, loops or sizes from data is cut at those nodes. What lies between two of
// them is a stage: an ordinary graph, which is planned once its sizes are known.
#pragma once

#include "plan/folding.h"

namespace tenon {

// Values that pass between stages lie in slots. Each value of the whole graph has the slot of its
// own number, and each output of a subgraph has a further one.
struct Stage {
  // Its values are numbered afresh. Its sizes are still those of the whole graph.
  FoldedGraph folded;
  // Slots.
  std::vector<size_t> inputs, outputs;
  // The computed sizes that its plan depends on.
  std::vector<Size> sizes;
  size_t number;
};

// The graph or a subgraph: a stage, a control node, a stage, and so on. The last stage makes the
// outputs, so each of them is dense and has memory of its own.
struct Routine {
  struct Control {
    enum class Op { cond, loop, size };

    Op op;
    std::vector<size_t> inputs, outputs;
    std::vector<Routine> routines;
  };

  const std::vector<size_t>& outputs() const { return stages.back().outputs; }

  std::vector<size_t> inputs;
  std::vector<Guard> guards;
  std::vector<Stage> stages;
  std::vector<Control> controls;
};

struct StagedGraph {
  // The inputs of its last stage start with those of the graph, and that stage makes the updates.
  Routine main;
  size_t slot_count = 0, stage_count = 0;
};

// Its ops must have been checked.
StagedGraph cut_into_stages(const FoldedGraph& graph);

}  // namespace tenon
