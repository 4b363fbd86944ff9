#include "exec/flow.h"

#include <cstring>

#include "format/limits.h"
#include "plan/keys.h"
#include "plan/plan.h"

namespace tenon {
namespace {

using Op = Routine::Control::Op;

// A loop's operands start with the count and the condition. Its body's inputs start with the
// iteration, and its outputs with the next condition.
constexpr size_t kLoopLead = 2, kBodyLead = 1;

}  // namespace

Flow::Flow(const Model& model, std::function<void()> poll)
    : model_(model),
      graph_(model.folded().graph),
      main_(model.staged()->main),
      poll_(std::move(poll)),
      slots_(model.staged()->slot_count),
      recent_(model.staged()->stage_count) {
  for (const auto& [value, constant] : model.folded().constants) {
    slots_[value] = {constant.layout, {constant.data, constant.storage.get()}};
  }
}

void Flow::lead_up(std::span<const Layout* const> layouts, std::span<const Operand> inputs,
                   Workspace& workspace) {
  sizes_.start(graph_, layouts);
  for (size_t i = 0; i < layouts.size(); ++i) {
    Slot& slot = slots_[graph_.inputs[i].value];
    slot.layout = *layouts[i];
    slot.operand = inputs[i];
  }
  run_all_but_last(main_, workspace);
}

const std::shared_ptr<const Plan>& Flow::last_plan(bool row_major, bool inputs_overlap) {
  return plan_for(main_.stages.back(), row_major, inputs_overlap);
}

const std::shared_ptr<const Plan>& Flow::plan_for(const Stage& stage, bool row_major,
                                                  bool inputs_overlap) {
  key_ = {row_major, inputs_overlap};
  append_key(key_, stage.number);
  for (const Size size : stage.sizes) append_key(key_, sizes_(size));
  layouts_.clear();
  operands_.clear();
  for (const size_t slot : stage.inputs) {
    append_key(key_, *layouts_.emplace_back(&slots_[slot].layout));
    operands_.push_back(slots_[slot].operand);
  }
  auto& [key, plan] = recent_[stage.number];
  if (key != key_) {
    auto found = model_.plan(key_, stage.folded, sizes_, layouts_, row_major, inputs_overlap);
    key = key_;
    plan = std::move(found);
  }
  return plan;
}

void Flow::run_all_but_last(const Routine& routine, Workspace& workspace) {
  for (size_t i = 0; i < routine.controls.size(); ++i) {
    sizes_.check_known(routine.guards);
    run_stage(routine.stages[i], workspace);
    const Routine::Control& node = routine.controls[i];
    if (node.op == Op::cond) run_cond(node, workspace);
    if (node.op == Op::loop) run_loop(node, workspace);
    if (node.op == Op::size) run_size(node);
    for (const size_t value : node.outputs) {
      sizes_.match(graph_.values[value], slots_[value].layout);
    }
  }
  sizes_.check(routine.guards);
}

void Flow::run_routine(const Routine& routine, Workspace& workspace) {
  const size_t bound = sizes_.bound_count();
  for (const size_t value : routine.inputs) {
    sizes_.match(graph_.values[value], slots_[value].layout);
  }
  run_all_but_last(routine, workspace);
  run_stage(routine.stages.back(), workspace);
  sizes_.unbind(bound);
}

void Flow::run_stage(const Stage& stage, Workspace& workspace) {
  if (stage.outputs.empty()) return;
  const Plan& plan = *plan_for(stage);
  outputs_.clear();
  for (size_t i = 0; i < stage.outputs.size(); ++i) {
    Slot& slot = slots_[stage.outputs[i]];
    slot.layout = plan.outputs[i];
    reserve(slot, slot.layout.bytes());
    outputs_.push_back(slot.operand.data);
  }
  check_memory(slot_bytes_ + plan.arena_bytes + plan.scratch_bytes, sizes_);
  workspace.run(plan, operands_, outputs_, poll_);
}

void Flow::run_cond(const Routine::Control& node, Workspace& workspace) {
  const Routine& branch = node.routines[holds(node.inputs[0]) ? 0 : 1];
  run_routine(branch, workspace);
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    slots_[node.outputs[i]].show(slots_[branch.outputs()[i]]);
  }
}

void Flow::run_loop(const Routine::Control& node, Workspace& workspace) {
  const Routine& body = node.routines[0];
  const size_t carried = node.inputs.size() - kLoopLead;
  const auto given = [&](size_t i) -> Slot& { return slots_[body.inputs[kBodyLead + i]]; };
  const auto made = [&](size_t i) -> Slot& { return slots_[body.outputs()[kBodyLead + i]]; };
  for (size_t i = 0; i < carried; ++i) given(i).show(slots_[node.inputs[kLoopLead + i]]);
  Slot& counter = slots_[body.inputs[0]];
  counter.layout.dtype = DType::i64;
  reserve(counter, sizeof(int64_t));

  const int64_t count = integer(node.inputs[0]);
  int64_t done = 0;
  for (size_t go_on = node.inputs[1]; done < count && holds(go_on); go_on = body.outputs()[0]) {
    if (poll_) poll_();
    *static_cast<int64_t*>(counter.operand.data) = done;
    run_routine(body, workspace);
    for (size_t i = 0; i < carried; ++i) {
      given(i).show(made(i));
      std::swap(given(i).block, made(i).block);
    }
    for (size_t i = carried; i < node.outputs.size(); ++i) {
      append_row(node.outputs[i], made(i), done);
    }
    ++done;
  }
  for (size_t i = 0; i < carried; ++i) slots_[node.outputs[i]].show(given(i));
  for (size_t i = carried; i < node.outputs.size() && !done; ++i) leave_empty(node.outputs[i]);
}

void Flow::append_row(size_t stacked, const Slot& row, int64_t rows) {
  Slot& slot = slots_[stacked];
  Dims &shape = slot.layout.shape, &strides = slot.layout.strides;
  if (rows == 0) {
    slot.layout = row.layout;
    shape.insert(shape.begin(), 0);
    strides.insert(strides.begin(), row.layout.numel());
  } else if (!std::ranges::equal(std::span(shape).subspan(1), row.layout.shape)) {
    throw Error(Error::Kind::shape, "loop: iteration " + std::to_string(rows) + " gives '" +
                                        graph_.values[stacked].name + "' a row of shape " +
                                        shape_text(row.layout.shape) +
                                        ", and the first gave one of " +
                                        shape_text({shape.begin() + 1, shape.end()}) +
                                        ". Give inputs for which they are equal.");
  }
  const int64_t bytes = row.layout.bytes(), used = rows * bytes;
  reserve(slot, used + bytes <= slot.block.bytes() ? 0 : 2 * used + bytes, used);
  std::memcpy(slot.block.data() + used, row.operand.data, bytes);
  ++shape[0];
}

// With no row to show them, sizes that the body would have found are zero.
void Flow::leave_empty(size_t stacked) {
  const Value& value = graph_.values[stacked];
  Slot& slot = slots_[stacked];
  slot.layout.dtype = value.dtype;
  slot.layout.shape.clear();
  for (const Size size : value.shape) {
    slot.layout.shape.push_back(sizes_.is_known(size) ? sizes_(size) : 0);
  }
  slot.layout.shape[0] = 0;
  slot.layout.strides.assign(value.shape.size(), 1);
  reserve(slot, 0);
}

void Flow::run_size(const Routine::Control& node) {
  const int64_t size = integer(node.inputs[0]);
  if (size < 0 || size > kMostElements) {
    throw Error(Error::Kind::shape, "'" + graph_.values[node.inputs[0]].name + "' is " +
                                        std::to_string(size) +
                                        ", and the model takes it for a size. Give inputs that "
                                        "make it 0 to 2^40.");
  }
  Slot& slot = slots_[node.outputs[0]];
  slot.layout.dtype = DType::b8;
  slot.layout.shape = {size, 0};
  slot.layout.strides = {1, 1};
  reserve(slot, 0);
}

void Flow::reserve(Slot& slot, int64_t bytes, int64_t kept) {
  if (!slot.block.data() || slot.block.bytes() < bytes) {
    // Room to spare, for a value that grows with each iteration.
    bytes = std::max(bytes, slot.block.bytes() * 9 / 8);
    check_memory(slot_bytes_ + bytes, sizes_);
    Block larger(bytes);
    if (kept) std::memcpy(larger.data(), slot.block.data(), kept);
    slot_bytes_ += bytes - slot.block.bytes();
    slot.block = std::move(larger);
  }
  slot.operand = {slot.block.data()};
}

bool Flow::holds(size_t slot) const {
  return *static_cast<const uint8_t*>(slots_[slot].operand.data) != 0;
}

int64_t Flow::integer(size_t slot) const {
  return *static_cast<const int64_t*>(slots_[slot].operand.data);
}

}  // namespace tenon
