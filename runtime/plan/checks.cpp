#include "plan/checks.h"

#include <algorithm>

#include "format/json.h"
#include "kernel/registry.h"
#include "kernel/schema.h"
#include "plan/views.h"
#include "plugin/plugins.h"

namespace tenon {
namespace {

constexpr int64_t kControlOpVersion = 1;

void check_version(const std::string& op, int64_t needed, int64_t known, const std::string& owner) {
  if (needed <= known) return;
  throw Error(Error::Kind::model_file, "version " + std::to_string(needed) + " of the op '" + op +
                                           "' is newer than " + owner + " has (up to " +
                                           std::to_string(known) + "). Upgrade it.");
}

void check_op(const Graph& graph, const std::string& op, int64_t version) {
  const auto plugin = graph.plugins.find(op);
  const OpSchema* schema = find_schema(op);
  const bool is_own = schema || is_control(op);
  if (plugin == graph.plugins.end()) {
    const int64_t supported = schema ? schema->version : kControlOpVersion;
    if (is_own) return check_version(op, version, supported, "this Tenon");
    throw Error(Error::Kind::model_file,
                "the op '" + op + "' is not one of this Tenon's. Upgrade Tenon.");
  }
  if (is_own) throw damaged("it expects Tenon's own op '" + op + "' from a plug-in");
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
    throw damaged("a file cannot hold the op '" + node.op + "'");
  }
  if (node.overwrites.empty()) return;
  const bool is_allowed = writes == Overwrites::first_input
                              ? node.overwrites == std::vector<size_t>{0}
                              : writes != Overwrites::nothing && origin == Origin::process;
  if (!is_allowed) throw damaged("the op '" + node.op + "' cannot overwrite that operand");
}

// A value's dtype and rank.
using Form = std::pair<DType, size_t>;

bool suits_control_op(const Graph& graph, const Node& node) {
  using Forms = std::vector<Form>;
  const auto forms = [&](const std::vector<size_t>& values) {
    Forms result;
    for (const size_t value : values) {
      result.emplace_back(graph.values[value].dtype, graph.values[value].shape.size());
    }
    return result;
  };
  constexpr Form kFlag{DType::b8, 0}, kInteger{DType::i64, 0};
  const Forms inputs = forms(node.inputs), outputs = forms(node.outputs);
  if (node.is_constant || !node.attributes.empty()) return false;
  if (node.op == "size") {
    return inputs == Forms{kInteger} && outputs == Forms{{DType::b8, 2}} && node.graphs.empty();
  }
  if (node.op == "cond") {
    return inputs == Forms{kFlag} && node.graphs.size() == 2 &&
           std::ranges::all_of(node.graphs, [&](const Subgraph& branch) {
             return branch.inputs.empty() && forms(branch.outputs) == outputs;
           });
  }
  if (node.graphs.size() != 1 || inputs.size() < 2) return false;
  // What the loop and its body must take and give, if the node's outputs are right.
  Forms taken{kInteger, kFlag}, body_takes{kInteger}, body_gives{kFlag};
  for (const auto& [dtype, rank] : outputs) {
    const bool is_carried = taken.size() < inputs.size();
    if (is_carried) body_takes.push_back(taken.emplace_back(dtype, rank));
    body_gives.emplace_back(dtype, rank - !is_carried);
  }
  return inputs == taken && forms(node.graphs[0].inputs) == body_takes &&
         forms(node.graphs[0].outputs) == body_gives;
}

void check_nodes(const Graph& graph, const std::vector<Node>& nodes, Origin origin) {
  for (const Node& node : nodes) {
    check_writes(node, origin);
    if (is_control(node.op) ? !suits_control_op(graph, node) : !node.graphs.empty()) {
      throw damaged("the op '" + node.op + "' cannot have those operands, results or subgraphs");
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
    throw damaged("a file cannot update its inputs");
  }
}

void check_node(Signature& signature, const Sizes& sizes) {
  const OpSchema* schema = find_schema(signature.op);
  if (!schema) {
    // An op that exists only in Python has no kernel to mislead.
    if (const PluginOp* op = find_plugin_op(signature.op)) op->check(signature);
    return;
  }
  try {
    schema->validate(signature);
    shape_check_of (*schema)(signature);
  } catch (const ValidationError& error) {
    const std::string actual = error.actual.empty() ? node_text(signature) : error.actual;
    throw sizes.misfit(signature.op + ": expected " + error.expected + ", got " + actual);
  }
}

}  // namespace tenon
