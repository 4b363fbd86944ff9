#include "exec/session.h"

#include <algorithm>

#include "base/team.h"
#include "exec/control_flow.h"
#include "plan/cache_key.h"

namespace tenon {
namespace {

bool contains_any(const PooledBuffer& block, std::span<const Operand> inputs) {
  return block.data() && std::ranges::any_of(inputs, [&](const Operand& input) {
           return input.data >= block.data() && input.data < block.data() + block.bytes();
         });
}

// Makes a buffer at least this large, without keeping its contents. The old memory is freed first,
// so that the pool can reuse it.
void grow(PooledBuffer& block, int64_t bytes) {
  if (block.data() && block.bytes() >= bytes) return;
  block = PooledBuffer();
  block = PooledBuffer(bytes);
}

}  // namespace

Session::Session(std::shared_ptr<const Model> model, Poll* poll)
    : model_(std::move(model)), poll_(poll), planner_(*model_) {}

Session::~Session() = default;

bool Session::is_prepared(std::span<const Layout* const> inputs, bool row_major,
                          int64_t cache_capacity) const {
  const auto same = [](const Layout* given, const Layout& planned) { return *given == planned; };
  return plan_ && !control_flow_ && plan_->row_major == row_major &&
         plan_->cache_capacity == cache_capacity && std::ranges::equal(inputs, plan_->inputs, same);
}

void Session::prepare(std::span<const Layout* const> layouts, std::span<const Operand> inputs,
                      bool row_major, int64_t cache_capacity) {
  if (is_prepared(layouts, row_major, cache_capacity)) return;
  plan_ = nullptr;
  if (model_->stages() && !control_flow_)
    control_flow_ = std::make_unique<ControlFlowRunner>(*this);
  try {
    if (control_flow_) {
      control_flow_->run_to_last_stage(layouts, inputs);
      plan_ = control_flow_->last_plan(row_major, false);
    } else {
      plan_ = plan_for(layouts, row_major, false, cache_capacity);
    }
  } catch (const Error& error) {
    if (error.kind != Error::Kind::model_file || model_->path().empty()) throw;
    throw Error(error.kind, model_->path() + ": " + error.what());
  }
}

const std::vector<Layout>& Session::output_layouts() const { return plan_->outputs; }

void Session::run(std::span<const Operand> inputs, std::span<void* const> outputs) {
  if (!plan_ || inputs.size() != model_->inputs().size() ||
      (!outputs.empty() && outputs.size() != plan_->outputs.size())) {
    throw Error(Error::Kind::internal,
                "a session ran without being prepared for its inputs and outputs. This is a bug in "
                "Tenon: report it.");
  }
  if (control_flow_) inputs = control_flow_->last_inputs();
  const auto aliasing_plan =
      plan_->has_updates && updates_overlap(inputs) ? plan_for_aliased_inputs() : nullptr;
  assign_outputs(inputs, outputs);
  execute(aliasing_plan ? *aliasing_plan : *plan_, inputs, outputs_);
}

void Session::execute(const Plan& plan, std::span<const Operand> inputs,
                      std::span<void* const> outputs) {
  grow(arena_, plan.arena_bytes);
  grow(scratch_, plan.scratch_bytes);
  bases_.assign(inputs.begin(), inputs.end());
  for (void* output : outputs) bases_.push_back({output});
  bases_.push_back({arena_.data()});
  bases_.insert(bases_.end(), plan.constants.begin(), plan.constants.end());
  if (const int threads = model_->options().threads;
      threads > 1 && plan.is_repeatable && defers_nan_checks_) {
    NanWatch watch(threads);
    run_calls(plan, &watch);
    if (watch.finish()) return;
    defers_nan_checks_ = false;
  }
  run_calls(plan, nullptr);
}

void Session::run_calls(const Plan& plan, NanWatch* watch) {
  const int64_t loops_before = parallel_loop_count();
  for (std::span calls = plan.calls; !calls.empty();) {
    // A plan that updates its inputs runs to its end, so that no training step is left half done.
    if (!plan.has_updates && is_poll_due()) poll_->run();
    // A run wakes no thread before one of its kernels has had enough work to need one.
    const bool wants_team = parallel_loop_count() > loops_before && calls.size() > 1;
    if (wants_team && calls[0].can_join_team && calls[1].can_join_team) {
      calls = calls.subspan(run_calls_in_team(calls, !plan.has_updates));
    } else {
      const NanWatch::Scope scope(watch);
      run_call(calls[0]);
      calls = calls.subspan(1);
    }
  }
}

size_t Session::run_calls_in_team(std::span<const Plan::KernelCall> calls, bool may_poll) {
  size_t count = 0;
  run_with_team(model_->options().threads, [&] {
    do {
      run_call(calls[count++]);
    } while (count < calls.size() && calls[count].can_join_team && !(may_poll && is_poll_due()));
  });
  return count;
}

void Session::run_call(const Plan::KernelCall& call) {
  operands_.clear();
  for (const auto& [base, offset, is_unchanged] : call.operands) {
    operands_.push_back({static_cast<std::byte*>(bases_[base].data) + offset,
                         is_unchanged ? bases_[base].storage : nullptr, &model_->weight_owner()});
  }
  const std::span<const Operand> operands = operands_;
  const size_t input_count = call.selection->signature.inputs.size();
  run_selection(*call.selection, operands.first(input_count), operands.subspan(input_count),
                scratch_.data());
}

std::shared_ptr<const Plan> Session::plan_for(std::span<const Layout* const> inputs, bool row_major,
                                              bool inputs_alias, int64_t cache_capacity) {
  key_ = {row_major, inputs_alias};
  append_key(key_, cache_capacity);
  for (const Layout* layout : inputs) append_key(key_, *layout);
  if (auto found = planner_.find(key_)) return found;
  const FoldedGraph& folded = model_->folded();
  const SizeEnvironment sizes(folded.graph, inputs);
  return planner_.make(key_, folded, sizes, inputs, row_major, inputs_alias, cache_capacity);
}

void Session::release() {
  plan_ = nullptr;
  planner_.clear();
  control_flow_ = nullptr;
  arena_ = PooledBuffer();
  scratch_ = PooledBuffer();
  own_outputs_.clear();
}

std::shared_ptr<const Plan> Session::plan_for_aliased_inputs() {
  if (control_flow_) return control_flow_->last_plan(plan_->row_major, true);
  std::vector<const Layout*> layouts;
  for (const Layout& layout : plan_->inputs) layouts.push_back(&layout);
  return plan_for(layouts, plan_->row_major, true);
}

bool Session::updates_overlap(std::span<const Operand> inputs) {
  input_ranges_.clear();
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto [first, last] = plan_->extents[i];
    const auto address = reinterpret_cast<uintptr_t>(inputs[i].data);
    if (first < last)
      input_ranges_.push_back({address + first, address + last, plan_->is_updated[i]});
  }
  std::ranges::sort(input_ranges_, {}, &InputRange::begin);
  uintptr_t end_of_any = 0, end_of_updated = 0;
  for (const auto& [begin, end, is_updated] : input_ranges_) {
    if (begin < (is_updated ? end_of_any : end_of_updated)) return true;
    end_of_any = std::max(end_of_any, end);
    if (is_updated) end_of_updated = end;
  }
  return false;
}

void Session::assign_outputs(std::span<const Operand> inputs, std::span<void* const> given) {
  outputs_.assign(given.begin(), given.end());
  outputs_.resize(plan_->outputs.size());
  own_outputs_.resize(outputs_.size());
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (outputs_[i]) continue;
    auto& [block, spare] = own_outputs_[i];
    if (contains_any(block, inputs)) std::swap(block, spare);
    grow(block, plan_->outputs[i].bytes());
    outputs_[i] = block.data();
  }
}

}  // namespace tenon
