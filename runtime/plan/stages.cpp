#include "plan/stages.h"

#include <set>
#include <span>

#include "plan/checks.h"

namespace tenon {
namespace {

using Op = Routine::Control::Op;

// Copies nodes into a stage, with what they need of the whole graph.
class StageBuilder {
 public:
  explicit StageBuilder(const FoldedGraph& whole) : whole_(whole) {}

  void add_input(const Named& input) {
    graph().inputs.push_back({input.name, define(input.value)});
    stage_.inputs.push_back(input.value);
  }

  void add_node(Node node) {
    for (size_t& value : node.inputs) value = use(value);
    for (size_t& value : node.outputs) value = define(value);
    for (const auto& [name, attribute] : node.attributes) {
      if (const auto* size = std::get_if<Size>(&attribute)) depend_on({size, 1});
      if (const auto* sizes = std::get_if<std::vector<Size>>(&attribute)) depend_on(*sizes);
    }
    graph().nodes.push_back(std::move(node));
  }

  void add_output(size_t value, size_t slot) {
    const size_t local = use(value);
    graph().outputs.push_back({graph().values[local].name, local});
    stage_.outputs.push_back(slot);
  }

  void add_update(const Update& update) {
    graph().updates.push_back({update.input, use(update.value)});
  }

  Stage finish(size_t number) {
    for (const int64_t place : sizes_) stage_.sizes.push_back({place, true});
    stage_.number = number;
    return std::move(stage_);
  }

 private:
  Graph& graph() { return stage_.folded.graph; }

  void depend_on(std::span<const Size> sizes) {
    for (const Size& size : sizes) {
      if (size.is_computed) sizes_.insert(size.number);
    }
  }

  size_t define(size_t value) {
    depend_on(graph().values.emplace_back(whole_.graph.values[value]).shape);
    return locals_[value] = graph().values.size() - 1;
  }

  size_t use(size_t value) {
    if (locals_.contains(value)) return locals_[value];
    if (const auto found = whole_.constants.find(value); found != whole_.constants.end()) {
      stage_.folded.constants.emplace(define(value), found->second);
    } else {
      add_input({whole_.graph.values[value].name, value});
    }
    return locals_[value];
  }

  const FoldedGraph& whole_;
  Stage stage_;
  std::map<size_t, size_t> locals_;
  std::set<int64_t> sizes_;
};

class Cutter {
 public:
  explicit Cutter(const FoldedGraph& whole) : whole_(whole), uses_(count_uses(whole.graph)) {
    const Graph& graph = whole.graph;
    staged.slot_count = graph.values.size();
    StageBuilder last(whole);
    for (const Named& input : graph.inputs) last.add_input(input);
    staged.main = cut(graph.nodes, graph.guards, last);
    for (const Named& output : graph.outputs) last.add_output(output.value, output.value);
    for (const Update& update : graph.updates) last.add_update(update);
    staged.main.stages.push_back(last.finish(staged.stage_count++));
  }

  StagedGraph staged;

 private:
  // The nodes after the last control node go to `last`.
  Routine cut(std::span<const Node> nodes, const std::vector<Guard>& guards, StageBuilder& last) {
    Routine routine{.guards = guards};
    auto start = nodes.begin();
    for (auto node = start; node != nodes.end(); ++node) {
      if (!is_control(node->op)) continue;
      routine.stages.push_back(inner_stage({start, node}));
      const Op op = node->op == "cond" ? Op::cond : node->op == "loop" ? Op::loop : Op::size;
      Routine::Control control{op, node->inputs, node->outputs};
      for (const Subgraph& graph : node->graphs) control.routines.push_back(subroutine(graph));
      routine.controls.push_back(std::move(control));
      start = node + 1;
    }
    for (; start != nodes.end(); ++start) last.add_node(*start);
    return routine;
  }

  Routine subroutine(const Subgraph& graph) {
    StageBuilder last(whole_);
    Routine routine = cut(graph.nodes, graph.guards, last);
    routine.inputs = graph.inputs;
    for (const size_t value : graph.outputs) last.add_output(value, staged.slot_count++);
    routine.stages.push_back(last.finish(staged.stage_count++));
    return routine;
  }

  // Its outputs are the values that something later uses.
  Stage inner_stage(std::span<const Node> nodes) {
    StageBuilder stage(whole_);
    for (const Node& node : nodes) {
      stage.add_node(node);
      for (const size_t value : node.inputs) --uses_[value];
    }
    for (const Node& node : nodes) {
      for (const size_t value : node.outputs) {
        if (uses_[value] > 0) stage.add_output(value, value);
      }
    }
    return stage.finish(staged.stage_count++);
  }

  const FoldedGraph& whole_;
  std::vector<int64_t> uses_;
};

}  // namespace

StagedGraph cut_into_stages(const FoldedGraph& graph) { return std::move(Cutter(graph).staged); }

}  // namespace tenon
