#include "plan/weight_packing.h"

#include <algorithm>

#include "kernel/registry.h"
#include "kernel/schema.h"
#include "plan/sizes.h"

namespace tenon {
namespace {

// A weight, and the nodes that can read it in its packed form.
struct Weight {
  std::vector<Constant*> constants;
  // The layers that have a packing, and the nodes that take rows of the weight.
  std::vector<Node*> layers, lookups;

  // A null `packed` only frees the weight's memory.
  void replace_with(const std::shared_ptr<Storage>& packed) const {
    for (Constant* constant : constants) {
      constant->storage = packed;
      constant->data = packed ? packed->data() : nullptr;
    }
    for (Node* layer : layers) layer->has_packed_weight = true;
    for (Node* lookup : lookups) lookup->has_packed_weight = true;
  }
};

bool takes_rows(const Node& node) {
  const auto dim = node.attributes.find("dim");
  return node.op == "take" && dim != node.attributes.end() &&
         dim->second == Node::Attribute(SymInt{0, false});
}

// Collects the readers, in subgraphs too, by the index of their weight.
void find_readers(std::vector<Node>& nodes, std::map<size_t, Weight>& readers) {
  for (Node& node : nodes) {
    const bool has_packing = Registry::of(Backend::native).weight_packings.contains(node.op);
    if (has_packing && node.inputs.size() > 1) readers[node.inputs[1]].layers.push_back(&node);
    if (takes_rows(node) && !node.inputs.empty()) readers[node.inputs[0]].lookups.push_back(&node);
    for (Subgraph& graph : node.graphs) find_readers(graph.nodes, readers);
  }
}

// The constants that only their readers use, and that alone keep their memory alive. Several values
// may be one matrix, such as the transposes of a tied weight.
std::vector<Weight> find_weights(FoldedGraph& folded) {
  std::map<size_t, Weight> by_value;
  find_readers(folded.graph.nodes, by_value);
  const std::vector<int64_t> uses = count_uses(folded.graph);
  std::vector<Weight> weights;
  std::map<const std::byte*, size_t> index_by_address;
  for (const auto& [value, readers] : by_value) {
    const auto found = folded.constants.find(value);
    if (found == folded.constants.end()) continue;
    if (uses[value] != std::ssize(readers.layers) + std::ssize(readers.lookups)) continue;
    Constant& constant = found->second;
    const auto [entry, is_new] = index_by_address.emplace(constant.data, weights.size());
    Weight& weight = is_new ? weights.emplace_back() : weights[entry->second];
    if (!is_new && weight.constants[0]->layout != constant.layout) continue;
    weight.constants.push_back(&constant);
    std::ranges::copy(readers.layers, std::back_inserter(weight.layers));
    std::ranges::copy(readers.lookups, std::back_inserter(weight.lookups));
  }
  std::erase_if(weights, [](const Weight& weight) {
    // A broadcast constant would grow by being packed.
    const Constant& first = *weight.constants[0];
    return first.storage.use_count() != std::ssize(weight.constants) || !first.layout.is_dense();
  });
  return weights;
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

// Whether two float32 matrices have the same bits. An exporter may store one of them transposed.
bool are_equal_matrices(const Constant& a, const Constant& b) {
  constexpr int64_t kBlockRows = 16;
  const Dims& shape = a.layout.shape;
  if (a.layout.dtype != DType::f32 || b.layout.dtype != DType::f32) return false;
  if (shape.size() != 2 || shape != b.layout.shape) return false;
  const auto at = [](const Constant& x, int64_t row, int64_t column) {
    const Dims& strides = x.layout.strides;
    return reinterpret_cast<const uint32_t*>(x.data)[row * strides[0] + column * strides[1]];
  };
  uint32_t differences = 0;
  for (int64_t first = 0; first < shape[0] && !differences; first += kBlockRows) {
    for (int64_t column = 0; column < shape[1]; ++column) {
      for (int64_t row = first; row < std::min(shape[0], first + kBlockRows); ++row) {
        differences |= at(a, row, column) ^ at(b, row, column);
      }
    }
  }
  return !differences;
}

}  // namespace

void pack_weights(FoldedGraph& folded, int threads) {
  std::vector<Weight> layer_weights, tables;
  for (Weight& weight : find_weights(folded)) {
    (weight.layers.empty() ? tables : layer_weights).push_back(std::move(weight));
  }
  for (const Weight& weight : layer_weights) {
    const Constant& original = *weight.constants[0];
    const auto pack = packing_of(*weight.layers[0]).pack;
    const auto reads_packed = [&](const Node* layer) {
      return packing_of(*layer).pack == pack && accepts(*layer, original.layout);
    };
    const bool is_linear = pack == Registry::of(Backend::native).weight_packings.at("linear").pack;
    if (!std::ranges::all_of(weight.layers, reads_packed)) continue;
    if (!is_linear && !weight.lookups.empty()) continue;

    const auto tied = std::ranges::find_if(tables, [&](const Weight& table) {
      return is_linear && are_equal_matrices(*table.constants[0], original);
    });
    if (tied != tables.end()) tied->replace_with(nullptr);
    const std::shared_ptr<Storage> packed = pack(original.layout, original.data, threads);
    weight.replace_with(packed);
    if (tied == tables.end()) continue;
    tied->replace_with(packed);
    tables.erase(tied);
  }
}

}  // namespace tenon
