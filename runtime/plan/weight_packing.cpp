#include "plan/weight_packing.h"

#include <algorithm>

#include "kernel/registry.h"
#include "kernel/schema.h"
#include "plan/sizes.h"

namespace tenon {
namespace {

// Collects the layers that have a packing, in subgraphs too, by the index of their weight.
void find_layers(std::vector<Node>& nodes, std::map<size_t, std::vector<Node*>>& layers) {
  for (Node& node : nodes) {
    const bool has_packing = Registry::of(Backend::native).weight_packings.contains(node.op);
    if (has_packing && node.inputs.size() > 1) layers[node.inputs[1]].push_back(&node);
    for (Subgraph& graph : node.graphs) find_layers(graph.nodes, layers);
  }
}

// Whether the constant alone keeps its memory alive. A broadcast one would grow by being packed.
bool owns_its_memory(const Constant& constant) {
  return constant.storage.use_count() == 1 && constant.layout.is_dense();
}

const WeightPacking& packing_of(const Node& layer) {
  return Registry::of(Backend::native).weight_packings.at(layer.op);
}

bool accepts(const Node& layer, const Layout& weight) {
  Signature signature{.op = layer.op, .inputs = {weight}};
  // A layer with a missing or mistyped attribute is left for the planner to refuse.
  for (const AttributeSchema& schema : find_schema(layer.op)->attributes) {
    const auto found = layer.attributes.find(std::string(schema.name));
    if (found == layer.attributes.end()) return false;
    if (is_dynamic(found->second)) continue;
    const Attribute value = SizeEnvironment().resolve(found->second);
    if (!schema.has_type(value)) return false;
    signature.attributes.emplace(schema.name, value);
  }
  return packing_of(layer).accepts(signature);
}

}  // namespace

void pack_weights(FoldedGraph& folded, int threads) {
  std::map<size_t, std::vector<Node*>> layers_by_weight;
  find_layers(folded.graph.nodes, layers_by_weight);
  const std::vector<int64_t> uses = count_uses(folded.graph);
  for (const auto& [value, layers] : layers_by_weight) {
    const auto found = folded.constants.find(value);
    if (found == folded.constants.end() || uses[value] != std::ssize(layers)) continue;
    Constant& weight = found->second;
    const auto pack = packing_of(*layers[0]).pack;
    const auto reads_packed = [&](const Node* layer) {
      return packing_of(*layer).pack == pack && accepts(*layer, weight.layout);
    };
    if (!owns_its_memory(weight) || !std::ranges::all_of(layers, reads_packed)) continue;
    weight.storage = pack(weight.layout, weight.data, threads);
    weight.data = weight.storage->data();
    for (Node* layer : layers) layer->has_packed_weight = true;
  }
}

}  // namespace tenon
