#pragma once

#include <functional>

#include "exec/model.h"
#include "exec/workspace.h"
#include "plan/sizes.h"
#include "plan/stages.h"

namespace tenon {

// One session's way through the stages of a model that has branches, loops or sizes from data.
// While no size changes, it allocates nothing.
class Flow {
 public:
  // `poll` is called before each iteration of a loop, and may throw to end the run.
  Flow(const Model& model, std::function<void()> poll);

  // Runs all that comes before the last stage.
  void lead_up(std::span<const Layout* const> layouts, std::span<const Operand> inputs,
               Workspace& workspace);
  // These two follow a `lead_up` that succeeded.
  const std::shared_ptr<const Plan>& last_plan(bool row_major, bool inputs_overlap);
  std::span<const Operand> last_inputs() const { return operands_; }

 private:
  struct Slot {
    // Makes this stand for the memory of another.
    void show(const Slot& other) { layout = other.layout, operand = other.operand; }

    Layout layout;
    Operand operand;
    Block block;
  };
  struct Recent {
    std::string key;
    std::shared_ptr<const Plan> plan;
  };

  const std::shared_ptr<const Plan>& plan_for(const Stage& stage, bool row_major = false,
                                              bool inputs_overlap = false);
  void run_all_but_last(const Routine& routine, Workspace& workspace);
  void run_routine(const Routine& routine, Workspace& workspace);
  void run_stage(const Stage& stage, Workspace& workspace);
  void run_cond(const Routine::Control& node, Workspace& workspace);
  void run_loop(const Routine::Control& node, Workspace& workspace);
  void run_size(const Routine::Control& node);
  void append_row(size_t stacked, const Slot& row, int64_t rows);
  void leave_empty(size_t stacked);
  // Gives a slot memory of its own, which starts with the `kept` bytes that it had.
  void reserve(Slot& slot, int64_t bytes, int64_t kept = 0);
  bool holds(size_t slot) const;
  int64_t integer(size_t slot) const;

  const Model& model_;
  const Graph& graph_;
  const Routine& main_;
  const std::function<void()> poll_;
  Sizes sizes_;
  std::vector<Slot> slots_;
  int64_t slot_bytes_ = 0;
  // By stage.
  std::vector<Recent> recent_;
  // Of the stage that was planned last.
  std::string key_;
  std::vector<const Layout*> layouts_;
  std::vector<Operand> operands_;
  std::vector<void*> outputs_;
};

}  // namespace tenon
