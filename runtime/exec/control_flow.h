#pragma once

#include "exec/session.h"
#include "plan/sizes.h"
#include "plan/stages.h"

namespace tenon {

// Runs, for one session, the stages of a model that has branches, loops or data-dependent sizes.
// The session runs the last stage itself. As long as no size changes, this allocates nothing.
class ControlFlowRunner {
 public:
  explicit ControlFlowRunner(Session& session);

  // Runs everything that comes before the model's last stage.
  void run_to_last_stage(std::span<const Layout* const> layouts, std::span<const Operand> inputs);
  // These two functions require that `run_to_last_stage` succeeded.
  std::shared_ptr<const Plan> last_plan(bool row_major, bool inputs_alias);
  std::span<const Operand> last_inputs() const { return operands_; }

 private:
  // Holds a value that passes between stages. `operand` points into `block`, or into another slot
  // or tensor.
  struct ValueSlot {
    // Makes this slot refer to the memory of another, without a copy.
    void alias(const ValueSlot& other) {
      layout = other.layout;
      operand = other.operand;
    }

    Layout layout;
    Operand operand;
    PooledBuffer block;
  };

  std::shared_ptr<const Plan> plan_for(const Stage& stage, bool row_major = false,
                                       bool inputs_alias = false);
  void run_all_but_last(const StageSequence& sequence);
  void run_sequence(const StageSequence& sequence);
  void run_stage(const Stage& stage);
  void run_cond(const StageSequence::ControlNode& node);
  void run_loop(const StageSequence::ControlNode& node);
  void run_size(const StageSequence::ControlNode& node);
  void append_row(size_t stacked, const ValueSlot& row, int64_t rows);
  void set_empty_scan_output(size_t stacked);
  // Gives a slot at least `bytes` of its own memory, and keeps the first `kept` bytes of its
  // contents.
  void reserve(ValueSlot& slot, int64_t bytes, int64_t kept = 0);
  bool read_bool(size_t slot) const;
  int64_t read_integer(size_t slot) const;

  Session& session_;
  const Model& model_;
  const Graph& graph_;
  const StageSequence& main_;

  SizeEnvironment sizes_;
  std::vector<ValueSlot> slots_;
  int64_t slot_bytes_ = 0;
  // By stage number.
  std::vector<Planner> planners_;
  // The key, inputs and outputs of the stage that was planned last.
  std::string key_;
  std::vector<const Layout*> layouts_;
  std::vector<Operand> operands_;
  std::vector<void*> outputs_;
};

}  // namespace tenon
