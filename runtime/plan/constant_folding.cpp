#include "plan/constant_folding.h"

#include <algorithm>

#include "format/json.h"
#include "plan/cache_key.h"
#include "plan/empty_inputs.h"
#include "plan/graph_validation.h"
#include "plan/kernel_cache.h"
#include "plan/plan.h"
#include "plan/views.h"
#include "plan/weight_packing.h"

namespace tenon {
namespace {

// The bytes that folding may read and write are bounded by the size of the weights. A constant node
// beyond that budget is left to the planner, which validates the whole graph before it allocates.
constexpr int64_t kBaseBudgetBytes = 64 << 20;
constexpr int64_t kBudgetPerWeightByte = 16;

Constant allocate(const Layout& layout) {
  const auto storage = std::make_shared<Storage>(layout.bytes());
  return {layout, storage, storage->data()};
}

class ConstantFolder {
 public:
  ConstantFolder(const Graph& graph, const TensorSource& tensors, int threads)
      : graph_(graph), tensors_(tensors), threads_(threads), uses_(count_uses(graph)) {
    for (const auto& [name, value] : graph.constants) {
      const Layout* found = tensors.layout(name);
      const Layout expected = static_sizes_.layout(graph.values[value]);
      if (!found) throw damaged_model_error("it has no tensor '" + name + "'");
      if (found->dtype != expected.dtype || found->shape != expected.shape) {
        throw damaged_model_error("expected the tensor '" + name + "' to be " +
                                  tensors_text({expected}) + ", got " + tensors_text({*found}));
      }
      unread_.emplace(value, name);
      if (readers_[name]++ == 0) budget_ += kBudgetPerWeightByte * expected.bytes();
    }
  }

  // Runs a constant node. Returns false if the node is left for the plan.
  bool fold(const Node& node) {
    if (!node.is_constant || !try_charge_budget(node)) return false;
    Signature signature = static_sizes_.signature(graph_, node, threads_);
    std::vector<Constant> inputs;
    for (const size_t value : node.inputs) {
      inputs.push_back(get(value));
      signature.inputs.push_back(inputs.back().layout);
      if (--uses_[value] == 0) known_.erase(value);
    }
    check_node(signature, static_sizes_);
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
  // Charges the node's bytes to the budget. Returns false if they exceed it, or if an input was not
  // folded.
  bool try_charge_budget(const Node& node) {
    int64_t bytes = 0;
    for (const size_t value : node.inputs) {
      if (!known_.contains(value) && !unread_.contains(value)) return false;
    }
    for (const auto* values : {&node.inputs, &node.outputs}) {
      for (const size_t value : *values) {
        bytes += static_sizes_.layout(graph_.values[value]).bytes();
        if (bytes > budget_) return false;
      }
    }
    budget_ -= bytes;
    return true;
  }

  // Reads a value's tensor on first use. Values that name the same tensor share one copy.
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
    for (KernelPart& part : lower_empty_inputs(s)) {
      std::vector<Operand> kernel_inputs, kernel_outputs;
      for (const size_t index : part.inputs) kernel_inputs.push_back({inputs[index].data});
      for (const size_t index : part.outputs) kernel_outputs.push_back({outputs[index].data});
      const auto selection = kernels_.select(std::move(part.signature));
      check_memory(selection->kernel.scratch.bytes(), static_sizes_);
      run_selection(*selection, kernel_inputs, kernel_outputs, nullptr);
    }
    return outputs;
  }

  const Graph& graph_;
  const TensorSource& tensors_;
  const int threads_;
  const SizeEnvironment static_sizes_;
  // Folding uses native kernels only: oneDNN's JIT compilation is too slow for a single run.
  KernelCache kernels_{false};
  int64_t budget_ = kBaseBudgetBytes;
  // By value: the remaining uses, the name of a tensor not yet read, and the tensor once it is
  // known.
  std::vector<int64_t> uses_;
  std::map<size_t, std::string> unread_;
  std::map<size_t, Constant> known_;
  // By tensor name: how many values have yet to read it, and the copy that they will share.
  std::map<std::string, int64_t> readers_;
  std::map<std::string, Constant> shared_;
};

void note_dynamic_sizes(Node& node, const std::vector<Value>& values) {
  const auto add = [&](std::span<const SymInt> sizes) {
    for (const SymInt size : sizes) {
      if (size.is_computed) node.dynamic_sizes.push_back(size);
    }
  };
  for (const size_t value : node.outputs) add(values[value].shape);
  for (const auto& [name, attribute] : node.attributes) {
    if (const auto* size = std::get_if<SymInt>(&attribute)) add({size, 1});
    if (const auto* sizes = std::get_if<std::vector<SymInt>>(&attribute)) add(*sizes);
  }
  const auto dynamic_axes = [&](const std::vector<size_t>& operands) {
    std::vector<bool> result;
    if (operands.empty()) return result;
    for (const SymInt size : values[operands[0]].shape) result.push_back(size.is_computed);
    return result;
  };
  node.last_dynamic_axis = last_dynamic_axis(dynamic_axes(node.inputs), dynamic_axes(node.outputs));
}

// Gives the same class to nodes whose op, attributes and output types are equal.
void assign_equivalence_classes(std::vector<Node>& nodes, const std::vector<Value>& values,
                                std::map<std::string, size_t>& classes) {
  for (Node& node : nodes) {
    note_dynamic_sizes(node, values);
    std::string key;
    append_key(key, node.op);
    append_key(key, node.overwrites);
    append_key(key, node.last_dynamic_axis);
    append_key(key, node.attributes);
    append_key(key, node.has_packed_weight);
    for (const size_t value : node.outputs) {
      append_key(key, values[value].dtype);
      append_key(key, values[value].shape);
      append_key(key, values[value].order);
    }
    node.equivalence_class = classes.emplace(std::move(key), classes.size()).first->second;
    for (Subgraph& graph : node.graphs) assign_equivalence_classes(graph.nodes, values, classes);
  }
}

}  // namespace

FoldedGraph fold_constants(Graph graph, const TensorSource& tensors, int threads) {
  ConstantFolder folder(graph, tensors, threads);
  std::vector<Node> remaining;
  for (Node& node : graph.nodes) {
    if (!folder.fold(node)) remaining.push_back(std::move(node));
  }
  auto constants = folder.finish();
  graph.nodes = std::move(remaining);
  graph.constants.clear();
  FoldedGraph folded{std::move(graph), std::move(constants)};
  pack_weights(folded, threads);
  folded.extensions = find_extensions(folded.graph);
  std::map<std::string, size_t> classes;
  assign_equivalence_classes(folded.graph.nodes, folded.graph.values, classes);
  return folded;
}

}  // namespace tenon
