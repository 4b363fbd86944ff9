// Partitions a graph at its control nodes: branches, loops and data-dependent sizes. The nodes
// between two control nodes form a stage, an ordinary graph that is planned once its sizes are
// known.
#pragma once

#include "plan/constant_folding.h"

namespace tenon {

// Values pass between stages through slots. Each value of the whole graph has the slot with its own
// index, and each output of a subgraph has an additional one.
struct Stage {
  // The stage's values are renumbered, but its sizes still refer to the whole graph's size program.
  FoldedGraph folded;
  // The slots of the stage's inputs and outputs.
  std::vector<size_t> inputs, outputs;
  // The dynamic sizes on which the stage's plan depends.
  std::vector<SymInt> sizes;
  // The index of this stage among all the stages of the model.
  size_t number;
};

// The graph or one subgraph, as stages that alternate with control nodes. The last stage produces
// the outputs, so each output is dense and has memory of its own.
struct StageSequence {
  struct ControlNode {
    enum class Op { cond, loop, size };

    Op op;
    std::vector<size_t> inputs, outputs;
    std::vector<StageSequence> subgraphs;
  };

  const std::vector<size_t>& outputs() const { return stages.back().outputs; }

  std::vector<size_t> inputs;
  std::vector<Guard> guards;
  std::vector<Stage> stages;
  std::vector<ControlNode> controls;
};

struct StagedGraph {
  // The inputs of the last stage of `main` begin with the graph's inputs, and that stage writes the
  // updates.
  StageSequence main;
  size_t slot_count = 0, stage_count = 0;
};

// The graph must have passed `check_ops`.
StagedGraph partition_into_stages(const FoldedGraph& graph);

}  // namespace tenon
