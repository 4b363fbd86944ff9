#include "plan/stages.h"

#include <set>
#include <span>

#include "plan/graph_validation.h"

namespace tenon {
namespace {

using Op = StageSequence::ControlNode::Op;

// Copies nodes into a stage, with the values, constants and sizes that they need from the whole
// graph.
class StageBuilder {
 public:
  explicit StageBuilder(const FoldedGraph& source) : source_(source) {}

  void add_input(const NamedValue& input) {
    graph().inputs.push_back({input.name, define(input.value)});
    stage_.inputs.push_back(input.value);
  }

  void add_node(Node node) {
    for (size_t& value : node.inputs) value = use(value);
    for (size_t& value : node.outputs) value = define(value);
    add_size_dependencies(node.dynamic_sizes);
    graph().nodes.push_back(std::move(node));
  }

  void add_output(size_t value, size_t slot) {
    const size_t local = use(value);
    graph().outputs.push_back({graph().values[local].name, local});
    stage_.outputs.push_back(slot);
  }

  void add_update(const InputUpdate& update) {
    graph().updates.push_back({update.input, use(update.value)});
  }

  Stage finish(size_t number) {
    for (const int64_t index : sizes_) stage_.sizes.push_back({index, true});
    stage_.number = number;
    return std::move(stage_);
  }

 private:
  Graph& graph() { return stage_.folded.graph; }

  void add_size_dependencies(std::span<const SymInt> sizes) {
    for (const SymInt& size : sizes) {
      if (size.is_computed) sizes_.insert(size.number);
    }
  }

  size_t define(size_t value) {
    add_size_dependencies(graph().values.emplace_back(source_.graph.values[value]).shape);
    return local_indices_[value] = graph().values.size() - 1;
  }

  // Returns the stage's index for a value. A value from outside becomes a constant or an input of
  // the stage.
  size_t use(size_t value) {
    if (local_indices_.contains(value)) return local_indices_[value];
    if (const auto found = source_.constants.find(value); found != source_.constants.end()) {
      stage_.folded.constants.emplace(define(value), found->second);
    } else {
      add_input({source_.graph.values[value].name, value});
    }
    return local_indices_[value];
  }

  const FoldedGraph& source_;
  Stage stage_;
  std::map<size_t, size_t> local_indices_;
  std::set<int64_t> sizes_;
};

class Partitioner {
 public:
  explicit Partitioner(const FoldedGraph& source)
      : source_(source), uses_(count_uses(source.graph)) {
    const Graph& graph = source.graph;
    result.slot_count = graph.values.size();
    StageBuilder last(source);
    for (const NamedValue& input : graph.inputs) last.add_input(input);
    result.main = partition(graph.nodes, graph.guards, last);
    for (const NamedValue& output : graph.outputs) last.add_output(output.value, output.value);
    for (const InputUpdate& update : graph.updates) last.add_update(update);
    result.main.stages.push_back(last.finish(result.stage_count++));
  }

  StagedGraph result;

 private:
  // Splits `nodes` at the control nodes. The nodes after the last control node are added to `last`.
  StageSequence partition(std::span<const Node> nodes, const std::vector<Guard>& guards,
                          StageBuilder& last) {
    StageSequence sequence{.guards = guards};
    auto start = nodes.begin();
    for (auto node = start; node != nodes.end(); ++node) {
      if (!is_control(node->op)) continue;
      sequence.stages.push_back(build_inner_stage({start, node}));
      const Op op = node->op == "cond" ? Op::cond : node->op == "loop" ? Op::loop : Op::size;
      StageSequence::ControlNode control{op, node->inputs, node->outputs};
      for (const Subgraph& graph : node->graphs)
        control.subgraphs.push_back(partition_subgraph(graph));
      sequence.controls.push_back(std::move(control));
      start = node + 1;
    }
    for (; start != nodes.end(); ++start) last.add_node(*start);
    return sequence;
  }

  StageSequence partition_subgraph(const Subgraph& graph) {
    StageBuilder last(source_);
    StageSequence sequence = partition(graph.nodes, graph.guards, last);
    sequence.inputs = graph.inputs;
    for (const size_t value : graph.outputs) last.add_output(value, result.slot_count++);
    sequence.stages.push_back(last.finish(result.stage_count++));
    return sequence;
  }

  // Builds a stage that precedes a control node. Its outputs are the values that later nodes use.
  Stage build_inner_stage(std::span<const Node> nodes) {
    StageBuilder stage(source_);
    for (const Node& node : nodes) {
      stage.add_node(node);
      for (const size_t value : node.inputs) --uses_[value];
    }
    for (const Node& node : nodes) {
      for (const size_t value : node.outputs) {
        if (uses_[value] > 0) stage.add_output(value, value);
      }
    }
    return stage.finish(result.stage_count++);
  }

  const FoldedGraph& source_;
  std::vector<int64_t> uses_;
};

}  // namespace

StagedGraph partition_into_stages(const FoldedGraph& graph) {
  return std::move(Partitioner(graph).result);
}

}  // namespace tenon
