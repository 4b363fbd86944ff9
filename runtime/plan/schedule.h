// The first stage of planning: validates each node for the given input layouts, and lowers it to
// kernel calls.
#pragma once

#include "plan/plan.h"

namespace tenon {

// A validated graph as a list of kernel calls on buffers that have no addresses yet. Views have
// become offsets and strides, and any copies that are needed have become calls.
struct Schedule {
  struct Buffer {
    enum class Region { input, output, arena, constant };

    Region region;
    // The index among the graph's inputs or outputs, or a constant's value index.
    size_t index = 0;
    // The size of an arena or output buffer.
    int64_t bytes = 0;
  };
  struct ScheduledCall {
    // This is in the `LoweredNodeCache`. Several calls may share one kernel.
    LoweredNode::LoweredKernel* kernel;
    // The inputs, then the outputs, each as a buffer index and a byte offset.
    std::vector<std::pair<size_t, int64_t>> operands;
  };

  std::vector<Buffer> buffers;
  std::vector<ScheduledCall> calls;
  std::vector<Layout> outputs;
  std::vector<Dims> output_orders;
};

Schedule make_schedule(const FoldedGraph& graph, const SizeEnvironment& sizes,
                       std::span<const Layout* const> inputs, PlanOptions options,
                       LoweredNodeCache& lowered_nodes);

}  // namespace tenon
