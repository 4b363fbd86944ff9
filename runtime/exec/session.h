#pragma once

#include "exec/model.h"
#include "exec/workspace.h"

namespace tenon {

class Flow;

// One caller's memory for running a model. One thread at a time may use it.
class Session {
 public:
  // `poll` is called between kernels and between the iterations of a loop. It may throw to end the
  // run.
  explicit Session(std::shared_ptr<const Model> model, std::function<void()> poll = {});
  ~Session();

  const Model& model() const { return *model_; }

  // Gets ready for inputs of these layouts, which may have any strides. It allocates nothing if
  // they are those of the last call. Outputs are dense: row-major, or else in the graph's order.
  // Where data decides their shapes, this runs the model as far as its last control node.
  void prepare(std::span<const Layout* const> layouts, std::span<const Operand> inputs,
               bool row_major = true);
  bool is_prepared(std::span<const Layout* const> inputs, bool row_major) const;
  // These three describe the last `prepare`, which must have succeeded.
  const std::vector<Layout>& output_layouts() const;
  const std::shared_ptr<const Plan>& plan() const { return plan_; }
  // Reads the inputs where they lie, in the prepared layouts. `outputs` is empty, or has an address
  // for each output: memory that overlaps no other operand, or null for the session's own.
  void run(std::span<const Operand> inputs, std::span<void* const> outputs = {});

  // Where the last run put an output. The session's own memory is valid until the next `run` or
  // `release`, and may be an input of that run.
  void* output(size_t index) const { return outputs_[index]; }

  int64_t arena_bytes() const { return workspace_.arena_bytes(); }
  // Frees the workspace, the session's own outputs and the plan.
  void release();

 private:
  // The addresses of an input.
  struct Span {
    uintptr_t begin, end;
    bool is_updated;
  };

  // The plan for when an input that it writes shares memory with another.
  std::shared_ptr<const Plan> careful_plan();
  // Whether an input that the plan writes may share memory with another.
  bool updates_overlap(std::span<const Operand> inputs);
  void place_outputs(std::span<const Operand> inputs, std::span<void* const> given);

  std::shared_ptr<const Model> model_;
  std::shared_ptr<const Plan> plan_;
  std::function<void()> poll_;
  // Only for a model that has control nodes.
  std::unique_ptr<Flow> flow_;
  Workspace workspace_;
  // Two for each output, so that one run's output can be the next one's input.
  std::vector<std::pair<Block, Block>> own_outputs_;
  std::vector<void*> outputs_;
  std::vector<Span> spans_;
};

}  // namespace tenon
