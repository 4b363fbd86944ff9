#pragma once

#include <span>

#include "kernel/kernel.h"

namespace tenon {

struct Plan;

// Makes a block at least this large. Its contents may be lost.
void grow(Block& block, int64_t bytes);

// The memory in which plans run, one at a time.
class Workspace {
 public:
  void run(const Plan& plan, std::span<const Operand> inputs, std::span<void* const> outputs);

  int64_t arena_bytes() const { return arena_.bytes(); }

 private:
  Block arena_, scratch_;
  std::vector<Operand> roots_, operands_;
};

}  // namespace tenon
