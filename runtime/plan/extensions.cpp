#include "plan/extensions.h"

#include <algorithm>

#include "plan/graph_validation.h"

namespace tenon {
namespace {

// The axis along which a node's output extends its first input, or -1.
int64_t extended_axis(const Node& node) {
  if (node.inputs.empty() || node.outputs.size() != 1) return -1;
  if (node.op == "kv_cache_update") return 2;
  const auto dim = node.attributes.find("dim");
  if (node.op != "concat" || dim == node.attributes.end()) return -1;
  const auto* axis = std::get_if<SymInt>(&dim->second);
  return axis && !axis->is_computed ? axis->number : -1;
}

}  // namespace

std::vector<Extension> find_extensions(const Graph& graph) {
  if (!graph.updates.empty() || std::ranges::any_of(graph.nodes, is_control, &Node::op)) return {};
  std::vector<Extension> extensions;
  std::vector<bool> is_extended(graph.inputs.size());
  for (const Node& node : graph.nodes) {
    const int64_t axis = extended_axis(node);
    if (axis < 0) continue;
    const auto input = std::ranges::find(graph.inputs, node.inputs[0], &NamedValue::value);
    if (input == graph.inputs.end()) continue;
    const std::vector<SymInt>& shape = graph.values[input->value].shape;
    if (axis >= std::ssize(shape) || !shape[axis].is_computed) continue;
    if (graph.values[node.outputs[0]].shape.size() != shape.size()) continue;
    if (std::ranges::count(graph.outputs, node.outputs[0], &NamedValue::value) != 1) continue;
    const auto output = std::ranges::find(graph.outputs, node.outputs[0], &NamedValue::value);
    const size_t input_index = input - graph.inputs.begin();
    if (is_extended[input_index]) continue;
    is_extended[input_index] = true;
    extensions.push_back({static_cast<size_t>(output - graph.outputs.begin()), input_index, axis});
  }
  return extensions;
}

}  // namespace tenon
