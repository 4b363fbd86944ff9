#pragma once

#include <functional>
#include <span>

#include "kernel/kernel.h"

namespace tenon {

struct Plan;

// Makes a block at least this large. Its contents may be lost.
void grow(Block& block, int64_t bytes);

// The memory in which plans run, one at a time.
class Workspace {
 public:
  // `poll`, if there is one, is called between kernels and may throw. A plan that updates its
  // inputs runs to its end, so that no training step is left half done.
  void run(const Plan& plan, std::span<const Operand> inputs, std::span<void* const> outputs,
           const std::function<void()>& poll);

  int64_t arena_bytes() const { return arena_.bytes(); }

 private:
  Block arena_, scratch_;
  std::vector<Operand> roots_, operands_;
};

}  // namespace tenon
