// Runs a fused chain of elementwise ops in one pass over its operands.
#pragma once

#include "backends/native/vector/elementwise_loops.h"
#include "kernel/kernel.h"

namespace tenon::TENON_ISA {

// A chain of elementwise ops. Its values are numbered: first the inputs, then the result of each
// instruction.
struct ElementwiseProgram {
  struct Instruction {
    ElementwiseLoop loop;
    // The numbers of the values that the loop reads. Entries beyond the loop's arity are zero.
    std::array<int64_t, kMaxOperands> operands;
  };

  // The type in which every value is computed.
  DType type;
  std::vector<Instruction> instructions;
  // The number of the value that each output receives. Each must be the result of a different
  // instruction.
  Dims results;
};

Kernel program_kernel(const Signature& signature, const ElementwiseProgram& program);

}  // namespace tenon::TENON_ISA
