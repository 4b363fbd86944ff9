// Runs a chain of elementwise ops in one pass over its operands.
#pragma once

#include "backends/native/vector/elementwise_loops.h"
#include "kernel/kernel.h"

namespace tenon::TENON_ISA {

// Values are numbered inputs first, then steps.
struct Program {
  struct Step {
    ElementwiseLoop loop;
    // Those beyond the loop's arity are zero.
    std::array<int64_t, kMostOperands> operands;
  };

  // Every value is held in this type.
  DType type;
  std::vector<Step> steps;
  // The value of each output. Each is a step of its own.
  Dims results;
};

Kernel program_kernel(const Signature& signature, const Program& program);

}  // namespace tenon::TENON_ISA
