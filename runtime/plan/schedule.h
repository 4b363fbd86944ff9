#pragma once

#include "plan/plan.h"

namespace tenon {

// A checked graph as a list of kernel calls on buffers, which have no addresses yet. Views are
// gone, and the copies that it needs are there.
struct Schedule {
  struct Buffer {
    enum class Home { input, output, arena, constant };

    Home home;
    // The place among the inputs or the outputs, or a constant's value.
    size_t index = 0;
    // Of a buffer that a kernel makes.
    int64_t bytes = 0;
  };
  struct Call {
    // Its place among the signatures, which calls may share.
    size_t signature;
    // The inputs, then the outputs, as a buffer and an offset in it.
    std::vector<std::pair<size_t, int64_t>> operands;
  };

  std::vector<Buffer> buffers;
  std::vector<Signature> signatures;
  std::vector<Call> calls;
  std::vector<Layout> outputs;
  std::vector<Dims> output_orders;
};

Schedule make_schedule(const FoldedGraph& graph, const Sizes& sizes,
                       std::span<const Layout* const> inputs, PlanOptions options);

}  // namespace tenon
