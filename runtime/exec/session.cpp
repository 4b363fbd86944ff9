#include "exec/session.h"

#include <algorithm>

#include "exec/flow.h"
#include "plan/plan.h"

namespace tenon {
namespace {

bool holds_any(const Block& block, std::span<const Operand> inputs) {
  return block.data() && std::ranges::any_of(inputs, [&](const Operand& input) {
           return input.data >= block.data() && input.data < block.data() + block.bytes();
         });
}

}  // namespace

Session::Session(std::shared_ptr<const Model> model, std::function<void()> poll)
    : model_(std::move(model)), poll_(std::move(poll)) {}

Session::~Session() = default;

bool Session::is_prepared(std::span<const Layout* const> inputs, bool row_major) const {
  const auto same = [](const Layout* given, const Layout& planned) { return *given == planned; };
  return plan_ && !flow_ && plan_->row_major == row_major &&
         std::ranges::equal(inputs, plan_->inputs, same);
}

void Session::prepare(std::span<const Layout* const> layouts, std::span<const Operand> inputs,
                      bool row_major) {
  if (is_prepared(layouts, row_major)) return;
  plan_ = nullptr;
  if (model_->staged() && !flow_) flow_ = std::make_unique<Flow>(*model_, poll_);
  try {
    if (flow_) flow_->lead_up(layouts, inputs, workspace_);
    plan_ = flow_ ? flow_->last_plan(row_major, false) : model_->plan(layouts, row_major);
  } catch (const Error& error) {
    if (error.kind != Error::Kind::model_file || model_->path().empty()) throw;
    throw Error(error.kind, model_->path() + ": " + error.what());
  }
}

const std::vector<Layout>& Session::output_layouts() const { return plan_->outputs; }

void Session::run(std::span<const Operand> inputs, std::span<void* const> outputs) {
  if (!plan_ || inputs.size() != model_->inputs().size() ||
      (!outputs.empty() && outputs.size() != plan_->outputs.size())) {
    throw Error(Error::Kind::internal, "a session ran without being prepared for its operands.");
  }
  if (flow_) inputs = flow_->last_inputs();
  const auto careful = plan_->has_updates && updates_overlap(inputs) ? careful_plan() : nullptr;
  place_outputs(inputs, outputs);
  workspace_.run(careful ? *careful : *plan_, inputs, outputs_, poll_);
}

void Session::release() {
  plan_ = nullptr;
  flow_ = nullptr;
  workspace_ = {};
  own_outputs_.clear();
}

std::shared_ptr<const Plan> Session::careful_plan() {
  if (flow_) return flow_->last_plan(plan_->row_major, true);
  std::vector<const Layout*> layouts;
  for (const Layout& layout : plan_->inputs) layouts.push_back(&layout);
  return model_->plan(layouts, plan_->row_major, true);
}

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
