#include "plan/weight_packing.h"

#include "kernel/registry.h"

namespace tenon {
namespace {

// Collects the linear layers, in subgraphs too, by the index of their weight.
void find_linear_layers(std::vector<Node>& nodes, std::map<size_t, std::vector<Node*>>& layers) {
  for (Node& node : nodes) {
    const bool is_linear = node.op == "linear" || node.op == "fused_linear";
    if (is_linear && node.inputs.size() > 1) layers[node.inputs[1]].push_back(&node);
    for (Subgraph& graph : node.graphs) find_linear_layers(graph.nodes, layers);
  }
}

// Whether the constant alone keeps its memory alive. A broadcast one would grow by being packed.
bool owns_its_memory(const Constant& constant) {
  return constant.storage.use_count() == 1 && constant.layout.is_dense();
}

}  // namespace

void pack_linear_weights(FoldedGraph& folded, int threads) {
  std::map<size_t, std::vector<Node*>> layers_by_weight;
  find_linear_layers(folded.graph.nodes, layers_by_weight);
  const std::vector<int64_t> uses = count_uses(folded.graph);
  for (const auto& [value, layers] : layers_by_weight) {
    const auto found = folded.constants.find(value);
    if (found == folded.constants.end() || uses[value] != std::ssize(layers)) continue;
    Constant& weight = found->second;
    if (!owns_its_memory(weight)) continue;
    const auto packed =
        Registry::of(Backend::native).pack_linear_weight(weight.layout, weight.data, threads);
    if (!packed) continue;
    weight.storage = packed;
    weight.data = packed->data();
    for (Node* layer : layers) layer->has_packed_weight = true;
  }
}

}  // namespace tenon
