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
  // Where a value lies.
  struct Location {
    size_t buffer;
    int64_t offset;
    Layout layout;
  };
  struct Call {
    Signature signature;
    // The inputs, then the outputs, as a buffer and an offset in it.
    std::vector<std::pair<size_t, int64_t>> operands;
  };

  std::vector<Buffer> buffers;
  std::vector<Call> calls;
  std::vector<Layout> outputs;
  std::vector<Dims> output_orders;
};

Schedule make_schedule(const FoldedGraph& graph, const Sizes& sizes,
                       std::span<const Layout* const> inputs, PlanOptions options);

}  // namespace tenon
