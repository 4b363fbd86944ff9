#include "exec/control_flow.h"

#include <cstring>

#include "format/limits.h"
#include "plan/cache_key.h"
#include "plan/plan.h"

namespace tenon {
namespace {

using Op = StageSequence::ControlNode::Op;

// The carried values of a `loop` node follow its trip count and its condition.
constexpr size_t kLoopCarriedStart = 2;
// In the body, they follow the iteration number among the inputs, and the next condition among the
// outputs.
constexpr size_t kBodyCarriedStart = 1;

}  // namespace

ControlFlowRunner::ControlFlowRunner(Session& session)
    : session_(session),
      model_(session.model()),
      graph_(model_.folded().graph),
      main_(model_.stages()->main),
      slots_(model_.stages()->slot_count),
      planners_(model_.stages()->stage_count, Planner(model_)) {
  for (const auto& [value, constant] : model_.folded().constants) {
    slots_[value] = {constant.layout, {constant.data, constant.storage.get()}};
  }
}

void ControlFlowRunner::run_to_last_stage(std::span<const Layout* const> layouts,
                                          std::span<const Operand> inputs) {
  sizes_.bind_inputs(graph_, layouts);
  for (size_t i = 0; i < layouts.size(); ++i) {
    ValueSlot& slot = slots_[graph_.inputs[i].value];
    slot.layout = *layouts[i];
    slot.operand = inputs[i];
  }
  run_all_but_last(main_);
}

std::shared_ptr<const Plan> ControlFlowRunner::last_plan(bool row_major, bool inputs_alias) {
  return plan_for(main_.stages.back(), row_major, inputs_alias);
}

std::shared_ptr<const Plan> ControlFlowRunner::plan_for(const Stage& stage, bool row_major,
                                                        bool inputs_alias) {
  key_ = {row_major, inputs_alias};
  append_key(key_, stage.number);
  for (const SymInt size : stage.sizes) append_key(key_, sizes_(size));
  layouts_.clear();
  operands_.clear();
  for (const size_t slot : stage.inputs) {
    append_key(key_, *layouts_.emplace_back(&slots_[slot].layout));
    operands_.push_back(slots_[slot].operand);
  }
  Planner& planner = planners_[stage.number];
  if (auto found = planner.find(key_)) return found;
  return planner.make(key_, stage.folded, sizes_, layouts_, row_major, inputs_alias);
}

void ControlFlowRunner::run_all_but_last(const StageSequence& sequence) {
  for (size_t i = 0; i < sequence.controls.size(); ++i) {
    sizes_.check_known(sequence.guards);
    run_stage(sequence.stages[i]);
    const StageSequence::ControlNode& node = sequence.controls[i];
    if (node.op == Op::cond) run_cond(node);
    if (node.op == Op::loop) run_loop(node);
    if (node.op == Op::size) run_size(node);
    for (const size_t value : node.outputs) {
      sizes_.match(graph_.values[value], slots_[value].layout);
    }
  }
  sizes_.check(sequence.guards);
}

void ControlFlowRunner::run_sequence(const StageSequence& sequence) {
  const size_t bound = sizes_.bound_count();
  for (const size_t value : sequence.inputs) {
    sizes_.match(graph_.values[value], slots_[value].layout);
  }
  run_all_but_last(sequence);
  run_stage(sequence.stages.back());
  sizes_.unbind(bound);
}

void ControlFlowRunner::run_stage(const Stage& stage) {
  if (stage.outputs.empty()) return;
  const std::shared_ptr<const Plan> plan = plan_for(stage);
  outputs_.clear();
  for (size_t i = 0; i < stage.outputs.size(); ++i) {
    ValueSlot& slot = slots_[stage.outputs[i]];
    slot.layout = plan->outputs[i];
    reserve(slot, slot.layout.bytes());
    outputs_.push_back(slot.operand.data);
  }
  check_memory(slot_bytes_ + plan->arena_bytes + plan->scratch_bytes, sizes_);
  session_.execute(*plan, operands_, outputs_);
}

void ControlFlowRunner::run_cond(const StageSequence::ControlNode& node) {
  const StageSequence& branch = node.subgraphs[read_bool(node.inputs[0]) ? 0 : 1];
  run_sequence(branch);
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    slots_[node.outputs[i]].alias(slots_[branch.outputs()[i]]);
  }
}

void ControlFlowRunner::run_loop(const StageSequence::ControlNode& node) {
  const StageSequence& body = node.subgraphs[0];
  const size_t carried = node.inputs.size() - kLoopCarriedStart;
  const auto body_input = [&](size_t i) -> ValueSlot& {
    return slots_[body.inputs[kBodyCarriedStart + i]];
  };
  const auto body_output = [&](size_t i) -> ValueSlot& {
    return slots_[body.outputs()[kBodyCarriedStart + i]];
  };
  for (size_t i = 0; i < carried; ++i)
    body_input(i).alias(slots_[node.inputs[kLoopCarriedStart + i]]);
  ValueSlot& counter = slots_[body.inputs[0]];
  counter.layout.dtype = DType::i64;
  reserve(counter, sizeof(int64_t));

  const int64_t count = read_integer(node.inputs[0]);
  int64_t iteration = 0;
  for (size_t condition = node.inputs[1]; iteration < count && read_bool(condition);
       condition = body.outputs()[0]) {
    if (session_.is_poll_due()) session_.poll_->run();
    *static_cast<int64_t*>(counter.operand.data) = iteration;
    run_sequence(body);
    for (size_t i = 0; i < carried; ++i) {
      body_input(i).alias(body_output(i));
      // Swap the buffers, so that the next iteration does not overwrite its own input.
      std::swap(body_input(i).block, body_output(i).block);
    }
    for (size_t i = carried; i < node.outputs.size(); ++i) {
      append_row(node.outputs[i], body_output(i), iteration);
    }
    ++iteration;
  }
  for (size_t i = 0; i < carried; ++i) slots_[node.outputs[i]].alias(body_input(i));
  for (size_t i = carried; i < node.outputs.size() && !iteration; ++i)
    set_empty_scan_output(node.outputs[i]);
}

void ControlFlowRunner::append_row(size_t stacked, const ValueSlot& row, int64_t rows) {
  ValueSlot& slot = slots_[stacked];
  Dims &shape = slot.layout.shape, &strides = slot.layout.strides;
  if (rows == 0) {
    slot.layout = row.layout;
    shape.insert(shape.begin(), 0);
    strides.insert(strides.begin(), row.layout.numel());
  } else if (!std::ranges::equal(std::span(shape).subspan(1), row.layout.shape)) {
    throw Error(Error::Kind::shape, "loop: iteration " + std::to_string(rows) + " gives '" +
                                        graph_.values[stacked].name + "' a row of shape " +
                                        shape_text(row.layout.shape) +
                                        ", but the first iteration gave shape " +
                                        shape_text({shape.begin() + 1, shape.end()}) +
                                        ". Give inputs for which they are equal.");
  }
  const int64_t bytes = row.layout.bytes();
  const int64_t used = rows * bytes;
  const bool fits = used + bytes <= slot.block.bytes();
  reserve(slot, fits ? 0 : 2 * used + bytes, used);
  std::memcpy(slot.block.data() + used, row.operand.data, bytes);
  ++shape[0];
}

// Sets a scanned output after zero iterations. Sizes that only the body could have determined
// become 0.
void ControlFlowRunner::set_empty_scan_output(size_t stacked) {
  const Value& value = graph_.values[stacked];
  ValueSlot& slot = slots_[stacked];
  slot.layout.dtype = value.dtype;
  slot.layout.shape.clear();
  for (const SymInt size : value.shape) {
    slot.layout.shape.push_back(sizes_.is_known(size) ? sizes_(size) : 0);
  }
  slot.layout.shape[0] = 0;
  slot.layout.strides.assign(value.shape.size(), 1);
  reserve(slot, 0);
}

void ControlFlowRunner::run_size(const StageSequence::ControlNode& node) {
  const int64_t size = read_integer(node.inputs[0]);
  if (size < 0 || size > kMaxElements) {
    throw Error(
        Error::Kind::shape,
        "'" + graph_.values[node.inputs[0]].name + "' is " + std::to_string(size) +
            ", but the model uses it as a size. Give inputs for which it is from 0 to 2^40.");
  }
  ValueSlot& slot = slots_[node.outputs[0]];
  slot.layout.dtype = DType::b8;
  slot.layout.shape = {size, 0};
  slot.layout.strides = {1, 1};
  reserve(slot, 0);
}

void ControlFlowRunner::reserve(ValueSlot& slot, int64_t bytes, int64_t kept) {
  if (!slot.block.data() || slot.block.bytes() < bytes) {
    // Leave room to spare, for a value that grows with each iteration.
    bytes = std::max(bytes, slot.block.bytes() * 9 / 8);
    check_memory(slot_bytes_ + bytes, sizes_);
    PooledBuffer larger(bytes);
    if (kept) std::memcpy(larger.data(), slot.block.data(), kept);
    slot_bytes_ += bytes - slot.block.bytes();
    slot.block = std::move(larger);
  }
  slot.operand = {slot.block.data()};
}

bool ControlFlowRunner::read_bool(size_t slot) const {
  return *static_cast<const uint8_t*>(slots_[slot].operand.data) != 0;
}

int64_t ControlFlowRunner::read_integer(size_t slot) const {
  return *static_cast<const int64_t*>(slots_[slot].operand.data);
}

}  // namespace tenon
