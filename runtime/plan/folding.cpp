#include "plan/folding.h"

#include <algorithm>

#include "format/json.h"
#include "plan/checks.h"
#include "plan/empties.h"
#include "plan/keys.h"
#include "plan/plan.h"
#include "plan/selector.h"
#include "plan/views.h"

namespace tenon {
namespace {

// What loading may compute is bounded by the size of the weights. A constant node beyond that is
// left to the plan, which checks the whole graph before it allocates anything.
constexpr int64_t kFreeBytes = 64 << 20, kBytesPerWeightByte = 16;

Constant allocate(const Layout& layout) {
  const auto storage = std::make_shared<Storage>(layout.bytes());
  return {layout, storage, storage->data()};
}

class Folder {
 public:
  Folder(const Graph& graph, const Tensors& tensors, int threads)
      : graph_(graph), tensors_(tensors), threads_(threads), uses_(count_uses(graph)) {
    for (const auto& [name, value] : graph.constants) {
      const Layout *found = tensors.layout(name), wanted = fixed_.layout(graph.values[value]);
      if (!found) throw damaged("it has no tensor '" + name + "'");
      if (found->dtype != wanted.dtype || found->shape != wanted.shape) {
        throw damaged("the tensor '" + name + "' has another dtype or shape than its value");
      }
      unread_.emplace(value, name);
      if (readers_[name]++ == 0) budget_ += kBytesPerWeightByte * wanted.bytes();
    }
  }

  // False if the node is left for the plan.
  bool fold(const Node& node) {
    if (!node.is_constant || !afford(node)) return false;
    Signature signature = fixed_.signature(graph_, node, threads_);
    std::vector<Constant> inputs;
    for (const size_t value : node.inputs) {
      inputs.push_back(get(value));
      signature.inputs.push_back(inputs.back().layout);
      if (--uses_[value] == 0) known_.erase(value);
    }
    check_node(signature, fixed_);
    const std::vector<Constant> outputs =
        is_view(node.op) ? std::vector{view(signature, inputs[0])} : compute(signature, inputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (uses_[node.outputs[i]]) known_.emplace(node.outputs[i], outputs[i]);
    }
    return true;
  }

  std::map<size_t, Constant> finish() {
    for (const auto& [name, value] : graph_.constants) {
      if (uses_[value]) get(value);
    }
    return std::move(known_);
  }

 private:
  bool afford(const Node& node) {
    int64_t bytes = 0;
    for (const size_t value : node.inputs) {
      if (!known_.contains(value) && !unread_.contains(value)) return false;
    }
    for (const auto* values : {&node.inputs, &node.outputs}) {
      for (const size_t value : *values) {
        if ((bytes += fixed_.layout(graph_.values[value]).bytes()) > budget_) return false;
      }
    }
    budget_ -= bytes;
    return true;
  }

  // Values that name one tensor share it.
  const Constant& get(size_t value) {
    if (const auto entry = unread_.extract(value)) {
      const std::string& name = entry.mapped();
      if (!shared_.contains(name)) shared_[name] = tensors_.read(name);
      known_[value] = shared_[name];
      if (--readers_[name] == 0) shared_.erase(name);
    }
    return known_.at(value);
  }

  Constant view(const Signature& s, const Constant& x) {
    if (const auto view = view_of(s)) return {view->layout, x.storage, x.data + view->offset};
    const Layout flat = Layout::row_major(x.layout.dtype, x.layout.shape);
    Constant result = compute({"copy", {x.layout}, {flat}, {}, threads_}, {x})[0];
    result.layout = Layout::row_major(flat.dtype, s.outputs[0].shape);
    return result;
  }

  std::vector<Constant> compute(const Signature& s, const std::vector<Constant>& inputs) {
    std::vector<Constant> outputs;
    for (const Layout& layout : s.outputs) outputs.push_back(allocate(layout));
    for (Part& part : without_empties(s)) {
      std::vector<Operand> from, to;
      for (const size_t place : part.inputs) from.push_back({inputs[place].data});
      for (const size_t place : part.outputs) to.push_back({outputs[place].data});
      const auto selection = select_(std::move(part.signature));
      check_memory(selection->kernel.scratch.bytes(), fixed_);
      run_step(*selection, from, to, nullptr);
    }
    return outputs;
  }

  const Graph& graph_;
  const Tensors& tensors_;
  const int threads_;
  const Sizes fixed_;
  // Code that runs once does not repay oneDNN's time to generate it.
  Selector select_{false};
  int64_t budget_ = kFreeBytes;
  std::vector<int64_t> uses_;
  std::map<size_t, std::string> unread_;
  std::map<size_t, Constant> known_;
  std::map<std::string, int64_t> readers_;
  std::map<std::string, Constant> shared_;
};

void number_kinds(std::vector<Node>& nodes, const std::vector<Value>& values,
                  std::map<std::string, size_t>& kinds) {
  for (Node& node : nodes) {
    std::string key;
    append_key(key, node.op);
    append_key(key, node.attributes);
    for (const size_t value : node.outputs) {
      append_key(key, values[value].dtype);
      append_key(key, values[value].shape);
      append_key(key, values[value].order);
    }
    node.kind = kinds.emplace(std::move(key), kinds.size()).first->second;
    for (Subgraph& graph : node.graphs) number_kinds(graph.nodes, values, kinds);
  }
}

}  // namespace

FoldedGraph fold_constants(Graph graph, const Tensors& tensors, int threads) {
  Folder folder(graph, tensors, threads);
  std::vector<Node> left;
  for (Node& node : graph.nodes) {
    if (!folder.fold(node)) left.push_back(std::move(node));
  }
  auto constants = folder.finish();
  graph.nodes = std::move(left);
  graph.constants.clear();
  std::map<std::string, size_t> kinds;
  number_kinds(graph.nodes, graph.values, kinds);
  return {std::move(graph), std::move(constants)};
}

}  // namespace tenon
