#include "plan/graph_validation.h"

#include <algorithm>

#include "format/json.h"
#include "kernel/registry.h"
#include "kernel/schema.h"
#include "plan/views.h"
#include "plugin/plugins.h"

namespace tenon {
namespace {

constexpr int64_t kControlOpVersion = 1;

void check_version(const std::string& op, int64_t needed, int64_t supported,
                   const std::string& owner) {
  if (needed <= supported) return;
  throw Error(Error::Kind::model_file, "version " + std::to_string(needed) + " of the op '" + op +
                                           "' is newer than " + owner + " supports (up to " +
                                           std::to_string(supported) + "). Upgrade it.");
}

void check_op(const Graph& graph, const std::string& op, int64_t version) {
  const auto plugin = graph.plugins.find(op);
  const OpSchema* schema = find_schema(op);
  const bool is_built_in = schema || is_control(op);
  if (plugin == graph.plugins.end()) {
    const int64_t supported = schema ? schema->version : kControlOpVersion;
    if (is_built_in) return check_version(op, version, supported, "this Tenon");
    throw Error(Error::Kind::model_file,
                "the model uses the op '" + op +
                    "', which this version of Tenon does not have. Upgrade Tenon.");
  }
  if (is_built_in)
    throw damaged_model_error("it expects the op '" + op + "' from the plug-in '" + plugin->second +
                              "', but that op is built in");
  if (!find_plugin_op(op)) load_bundled_plugin(plugin->second);
  const PluginOp* loaded = find_plugin_op(op);
  if (!loaded || loaded->plugin != plugin->second) {
    throw Error(Error::Kind::plugin,
                "the op '" + op + "' needs the plug-in '" + plugin->second +
                    "', which is not loaded. Load its library first: with tenon.load_plugin() in "
                    "Python, tenon_load_plugin() in C, or --plugin on the command line.");
  }
  check_version(op, version, loaded->version, "the plug-in '" + loaded->plugin + "'");
}

void check_writes(const Node& node, Origin origin) {
  const OpSchema* schema = find_schema(node.op);
  const Overwrites writes = schema ? schema->overwrites : Overwrites::nothing;
  if (origin == Origin::file && writes == Overwrites::state) {
    throw damaged_model_error("a file cannot hold the op '" + node.op +
                              "', which writes its inputs");
  }
  if (node.overwrites.empty()) return;
  const bool is_allowed = writes == Overwrites::first_input
                              ? node.overwrites == std::vector<size_t>{0}
                              : writes != Overwrites::nothing && origin == Origin::process;
  if (is_allowed) return;
  throw damaged_model_error("the op '" + node.op + "' cannot overwrite its input " +
                            std::to_string(node.overwrites.back()));
}

// A value's dtype and rank, which are known before its sizes are.
using ValueType = std::pair<DType, size_t>;

// What a control op requires, for error messages.
const char* control_op_rule(std::string_view op) {
  if (op == "size") return "an int64 scalar input, a bool output with 2 axes, and no subgraphs";
  if (op == "cond")
    return "a bool scalar input, and 2 subgraphs that take nothing and return values like the "
           "node's outputs";
  return "an int64 count, a bool condition, the carried values, and a body that takes and returns "
         "values like those";
}

bool is_valid_control_node(const Graph& graph, const Node& node) {
  using ValueTypes = std::vector<ValueType>;
  const auto types_of = [&](const std::vector<size_t>& values) {
    ValueTypes result;
    for (const size_t value : values) {
      result.emplace_back(graph.values[value].dtype, graph.values[value].shape.size());
    }
    return result;
  };
  constexpr ValueType kBoolScalar{DType::b8, 0}, kInt64Scalar{DType::i64, 0};
  const ValueTypes inputs = types_of(node.inputs), outputs = types_of(node.outputs);
  if (node.is_constant || !node.attributes.empty()) return false;
  if (node.op == "size") {
    return inputs == ValueTypes{kInt64Scalar} && outputs == ValueTypes{{DType::b8, 2}} &&
           node.graphs.empty();
  }
  if (node.op == "cond") {
    return inputs == ValueTypes{kBoolScalar} && node.graphs.size() == 2 &&
           std::ranges::all_of(node.graphs, [&](const Subgraph& branch) {
             return branch.inputs.empty() && types_of(branch.outputs) == outputs;
           });
  }
  if (node.graphs.size() != 1 || inputs.size() < 2) return false;
  // Derive from the node's outputs what its inputs, and its body's inputs and outputs, must be. A
  // scanned output has one more axis than the body's output that it stacks.
  ValueTypes loop_inputs{kInt64Scalar, kBoolScalar};
  ValueTypes body_inputs{kInt64Scalar};
  ValueTypes body_outputs{kBoolScalar};
  for (const auto& [dtype, rank] : outputs) {
    const bool is_carried = loop_inputs.size() < inputs.size();
    if (is_carried) {
      loop_inputs.emplace_back(dtype, rank);
      body_inputs.emplace_back(dtype, rank);
    }
    body_outputs.emplace_back(dtype, is_carried ? rank : rank - 1);
  }
  return inputs == loop_inputs && types_of(node.graphs[0].inputs) == body_inputs &&
         types_of(node.graphs[0].outputs) == body_outputs;
}

void check_nodes(const Graph& graph, const std::vector<Node>& nodes, Origin origin) {
  for (const Node& node : nodes) {
    check_writes(node, origin);
    if (is_control(node.op) && !is_valid_control_node(graph, node)) {
      throw damaged_model_error(node.op + ": expected " + control_op_rule(node.op) +
                                ", with no attributes, got a node that differs (" +
                                std::to_string(node.inputs.size()) + " inputs, " +
                                std::to_string(node.outputs.size()) + " outputs, " +
                                std::to_string(node.graphs.size()) + " subgraphs, " +
                                std::to_string(node.attributes.size()) + " attributes)");
    }
    if (!is_control(node.op) && !node.graphs.empty()) {
      throw damaged_model_error(node.op + ": expected no subgraphs, got " +
                                std::to_string(node.graphs.size()));
    }
    for (const Subgraph& inner : node.graphs) check_nodes(graph, inner.nodes, origin);
  }
}

// Such as "float32 (3,) -> float32 (4,) with dim=0".
std::string node_text(const Signature& s) {
  std::string attributes;
  for (const auto& [name, value] : s.attributes) {
    attributes += (attributes.empty() ? " with " : ", ") + name + "=" + attribute_text(value);
  }
  return tensors_text(s.inputs) + " -> " + tensors_text(s.outputs) + attributes;
}

ShapeCheck shape_check_of(const OpSchema& schema) {
  if (schema.is_view) return check_view;
  if (const ShapeCheck found = Registry::of(Backend::native).find_check(schema.name)) return found;
  throw Error(Error::Kind::internal,
              std::string(schema.name) +
                  ": the op is declared, but has no native kernel with a shape check. Pass both to "
                  "Registry::add.");
}

}  // namespace

bool is_control(std::string_view op) { return op == "cond" || op == "loop" || op == "size"; }

void check_ops(const Graph& graph, Origin origin) {
  for (const auto& [op, version] : graph.versions) check_op(graph, op, version);
  check_nodes(graph, graph.nodes, origin);
  if (origin == Origin::file && !graph.updates.empty()) {
    throw damaged_model_error("a file cannot update its inputs");
  }
}

void check_node(Signature& signature, const SizeEnvironment& sizes) {
  const OpSchema* schema = find_schema(signature.op);
  if (!schema) {
    // An op that exists only in Python has no C++ kernel, so it needs no shape check here.
    if (const PluginOp* op = find_plugin_op(signature.op)) op->check(signature);
    return;
  }
  try {
    schema->validate(signature);
    shape_check_of (*schema)(signature);
  } catch (const ValidationError& error) {
    const std::string actual = error.actual.empty() ? node_text(signature) : error.actual;
    throw sizes.inconsistency_error(signature.op + ": expected " + error.expected + ", got " +
                                    actual);
  }
}

}  // namespace tenon
