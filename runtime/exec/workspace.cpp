#include "exec/workspace.h"

#include "plan/plan.h"

namespace tenon {

void grow(Block& block, int64_t bytes) {
  if (block.data() && block.bytes() >= bytes) return;
  block = Block();
  block = Block(bytes);
}

void Workspace::run(const Plan& plan, std::span<const Operand> inputs,
                    std::span<void* const> outputs, const std::function<void()>& poll) {
  grow(arena_, plan.arena_bytes);
  grow(scratch_, plan.scratch_bytes);
  roots_.assign(inputs.begin(), inputs.end());
  for (void* output : outputs) roots_.push_back({output});
  roots_.push_back({arena_.data()});
  roots_.insert(roots_.end(), plan.constants.begin(), plan.constants.end());
  for (const auto& [selection, places] : plan.steps) {
    if (poll && !plan.has_updates) poll();
    operands_.clear();
    for (const auto& [root, offset, is_unchanged] : places) {
      const auto [data, storage] = roots_[root];
      operands_.push_back(
          {static_cast<std::byte*>(data) + offset, is_unchanged ? storage : nullptr});
    }
    const std::span<const Operand> all = operands_;
    const size_t count = selection->signature.inputs.size();
    run_step(*selection, all.first(count), all.subspan(count), scratch_.data());
  }
}

}  // namespace tenon
