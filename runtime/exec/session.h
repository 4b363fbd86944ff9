#pragma once

#include "exec/planner.h"
#include "kernel/nan_watch.h"

namespace tenon {

class ControlFlowRunner;

// Lets a session's owner interrupt a run, between kernels and between the iterations of a loop.
class Poll {
 public:
  virtual bool is_due() const = 0;
  // This may run any code, and may throw to cancel the run.
  virtual void run() = 0;

 protected:
  ~Poll() = default;
};

// Runs a model, and owns the memory that a run needs: the arena, the scratch and the outputs. Only
// one thread at a time may use a session.
class Session {
 public:
  explicit Session(std::shared_ptr<const Model> model, Poll* poll = nullptr);
  ~Session();

  const Model& model() const { return *model_; }

  // Gets the plan for inputs of these layouts, which may have any strides. Nothing is allocated if
  // the layouts are those of the last call. Outputs are dense: row-major, or else in the graph's
  // memory order. If the data decides their shapes, this runs the model up to its last control
  // node. `PlanOptions` describes `cache_capacity`.
  void prepare(std::span<const Layout* const> layouts, std::span<const Operand> inputs,
               bool row_major = true, int64_t cache_capacity = 0);
  bool is_prepared(std::span<const Layout* const> inputs, bool row_major,
                   int64_t cache_capacity = 0) const;
  // The next three functions require that the last `prepare` succeeded.
  const std::vector<Layout>& output_layouts() const;
  const std::shared_ptr<const Plan>& plan() const { return plan_; }
  // Runs the plan, reading the inputs in place. `outputs` is empty, or has an address for each
  // output: either memory that overlaps no other operand, or null to use the session's own memory.
  void run(std::span<const Operand> inputs, std::span<void* const> outputs = {});

  // Returns the address of an output of the last run. The session's own memory stays valid until
  // the next `run` or `release`, and may be an input of that run.
  void* output(size_t index) const { return outputs_[index]; }

  int64_t arena_bytes() const { return arena_.bytes(); }
  // Frees the arena, the scratch, the session's own outputs and the plan.
  void release();

 private:
  // This friend class calls `execute` to run the stages before the last one.
  friend class ControlFlowRunner;

  // The address range of an input.
  struct InputRange {
    uintptr_t begin, end;
    bool is_updated;
  };

  bool is_poll_due() const { return poll_ && poll_->is_due(); }
  // Calls a plan's kernels in order.
  void execute(const Plan& plan, std::span<const Operand> inputs, std::span<void* const> outputs);
  void run_calls(const Plan& plan, NanWatch* watch);
  void run_call(const Plan::KernelCall& call);
  // Runs `calls` in one team, up to one that cannot join it or to a poll. Returns how many it ran.
  size_t run_calls_in_team(std::span<const Plan::KernelCall> calls, bool may_poll);
  // The model must have no control nodes.
  std::shared_ptr<const Plan> plan_for(std::span<const Layout* const> inputs, bool row_major,
                                       bool inputs_alias, int64_t cache_capacity = 0);
  // Returns the variant of the plan for when an input that it writes aliases another input.
  std::shared_ptr<const Plan> plan_for_aliased_inputs();
  // Whether an input that the plan writes may share memory with another.
  bool updates_overlap(std::span<const Operand> inputs);
  void assign_outputs(std::span<const Operand> inputs, std::span<void* const> given);

  std::shared_ptr<const Model> model_;
  std::shared_ptr<const Plan> plan_;
  Poll* poll_;
  Planner planner_;
  // This is cleared once a run has had to be repeated, since later ones may well have to be too.
  bool defers_nan_checks_ = true;
  // This is null unless the model has control nodes.
  std::unique_ptr<ControlFlowRunner> control_flow_;
  PooledBuffer arena_, scratch_;
  // Each output has two buffers, so that one run's output can be the next run's input.
  std::vector<std::pair<PooledBuffer, PooledBuffer>> own_outputs_;
  std::vector<void*> outputs_;
  // Temporaries of a run, kept so that a warm run allocates nothing.
  std::string key_;
  std::vector<InputRange> input_ranges_;
  std::vector<Operand> bases_, operands_;
};

}  // namespace tenon
