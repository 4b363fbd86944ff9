#include "exec/session.h"

#include <algorithm>

#include "plan/plan.h"

namespace tenon {
namespace {

void grow(Block& block, int64_t bytes) {
  if (block.data() && block.bytes() >= bytes) return;
  block = Block();
  block = Block(bytes);
}

bool holds_any(const Block& block, std::span<const Operand> inputs) {
  return block.data() && std::ranges::any_of(inputs, [&](const Operand& input) {
           return input.data >= block.data() && input.data < block.data() + block.bytes();
         });
}

}  // namespace

bool Session::is_prepared(std::span<const Layout* const> inputs, bool row_major) const {
  const auto same = [](const Layout* given, const Layout& planned) { return *given == planned; };
  return plan_ && plan_->row_major == row_major && std::ranges::equal(inputs, plan_->inputs, same);
}

void Session::prepare(std::span<const Layout* const> inputs, bool row_major) {
  if (is_prepared(inputs, row_major)) return;
  plan_ = nullptr;
  plan_ = model_->plan(inputs, row_major);
}

const std::vector<Layout>& Session::output_layouts() const { return plan_->outputs; }

void Session::run(std::span<const Operand> inputs, std::span<void* const> outputs) {
  if (!plan_ || inputs.size() != plan_->inputs.size() ||
      (!outputs.empty() && outputs.size() != plan_->outputs.size())) {
    throw Error(Error::Kind::internal, "a session ran without being prepared for its operands.");
  }
  std::shared_ptr<const Plan> careful;
  if (plan_->has_updates && updates_overlap(inputs)) {
    std::vector<const Layout*> layouts;
    for (const Layout& layout : plan_->inputs) layouts.push_back(&layout);
    careful = model_->plan(layouts, plan_->row_major, true);
  }
  const Plan& plan = careful ? *careful : *plan_;
  grow(arena_, plan.arena_bytes);
  grow(scratch_, plan.scratch_bytes);
  place_outputs(inputs, outputs);

  roots_.assign(inputs.begin(), inputs.end());
  for (void* output : outputs_) roots_.push_back({output});
  roots_.push_back({arena_.data()});
  roots_.insert(roots_.end(), plan.constants.begin(), plan.constants.end());
  for (const auto& [selection, places] : plan.steps) {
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

void Session::release() { *this = Session(model_); }

bool Session::updates_overlap(std::span<const Operand> inputs) {
  spans_.clear();
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto [first, last] = plan_->extents[i];
    const auto address = reinterpret_cast<uintptr_t>(inputs[i].data);
    if (first < last) spans_.push_back({address + first, address + last, plan_->is_updated[i]});
  }
  std::ranges::sort(spans_, {}, &Span::begin);
  uintptr_t end_of_any = 0, end_of_updated = 0;
  for (const auto& [begin, end, is_updated] : spans_) {
    if (begin < (is_updated ? end_of_any : end_of_updated)) return true;
    end_of_any = std::max(end_of_any, end);
    if (is_updated) end_of_updated = end;
  }
  return false;
}

void Session::place_outputs(std::span<const Operand> inputs, std::span<void* const> given) {
  outputs_.assign(given.begin(), given.end());
  outputs_.resize(plan_->outputs.size());
  own_outputs_.resize(outputs_.size());
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (outputs_[i]) continue;
    auto& [block, spare] = own_outputs_[i];
    if (holds_any(block, inputs)) std::swap(block, spare);
    grow(block, plan_->outputs[i].bytes());
    outputs_[i] = block.data();
  }
}

}  // namespace tenon
