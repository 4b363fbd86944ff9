#include "format/graph.h"

#include <cmath>
#include <numeric>
#include <set>

#include "format/json.h"
#include "format/limits.h"
#include "kernel/schema.h"
#include "plugin/plugins.h"

namespace tenon {
namespace {

// Gives a node the attributes that its op gained after the file was written.
void add_frozen_defaults(Node& node) {
  const OpSchema* schema = find_schema(node.op);
  if (!schema) return;
  for (const AttributeSchema& attribute : schema->attributes) {
    if (!attribute.frozen_default) continue;
    node.attributes.emplace(attribute.name, SymInt{*attribute.frozen_default});
  }
}

// Returns the enumerator whose index in `names` is that of the string `json`.
template <class Enum>
Enum parse_enum(const Json& json, std::initializer_list<std::string_view> names) {
  const auto found = std::ranges::find(names, json.text());
  if (found == names.end()) {
    std::string known;
    for (const std::string_view name : names)
      known += (known.empty() ? "" : ", ") + std::string(name);
    json.fail_expecting("one of " + known);
  }
  return static_cast<Enum>(found - names.begin());
}

DType parse_dtype(const Json& json) {
  for (int code = 0; code <= static_cast<int>(DType::f64); ++code) {
    if (name_of(static_cast<DType>(code)) == json.text()) return static_cast<DType>(code);
  }
  json.fail_expecting("the name of a Tenon dtype, such as float32");
}

double parse_float(const Json& json) {
  constexpr double kNonFinite[]{INFINITY, -INFINITY, NAN};
  return json.is_string() ? kNonFinite[parse_enum<int>(json, {"inf", "-inf", "nan"})] : json.real();
}

size_t parse_index(const Json& json, size_t count) {
  return json.integer(0, static_cast<int64_t>(count) - 1);
}

// Reads the JSON in order of definition, and tracks which values each node may use.
class GraphParser {
 public:
  explicit GraphParser(const Json& json) {
    for (const auto& [op, name] : json["plugins"].members()) {
      plugin_ops_.insert(op);
      graph.plugins[op_name(op)] = name.text();
    }
    for (const auto& [op, version] : json["ops"].members()) {
      graph.versions[op_name(op)] = version.integer(1);
    }
    for (const Json& item : json["sizes"].items()) graph.sizes.push_back(instruction(item));
    for (const Json& item : json["guards"].items()) graph.guards.push_back(guard(item));
    for (const Json& item : json["values"].items()) graph.values.push_back(value(item));
    states_.resize(graph.values.size());
    for (const Json& item : json["inputs"].items()) graph.inputs.push_back(input(item));
    if (!unbound_symbols_.empty())
      throw damaged_model_error("no input has the size '" + *unbound_symbols_.begin() + "'");
    for (const Json& item : json["constants"].items()) {
      graph.constants.push_back(
          {item["tensor"].text(), define(item["value"], ValueState::constant)});
    }
    for (const Json& item : json["nodes"].items()) graph.nodes.push_back(node(item));
    for (const Json& item : json["outputs"].items()) {
      graph.outputs.push_back({parse_unique_name(item["name"], output_names_), use(item["value"])});
    }
    for (const Json& item : json["updates"].items()) graph.updates.push_back(update(item));
  }

  Graph graph;

 private:
  enum class ValueState { undefined, constant, variable, out_of_scope };

  static std::string parse_unique_name(const Json& json, std::set<std::string>& taken) {
    if (!taken.insert(json.text()).second)
      json.fail("repeats '" + json.text() + "', but names must be unique");
    return json.text();
  }

  SymInt size(const Json& json) const {
    if (!json.is_object()) return {json.integer()};
    return {json["size"].integer(0, std::ssize(graph.sizes) - 1), true};
  }

  std::vector<SymInt> sizes(const Json& json) const {
    std::vector<SymInt> result;
    for (const Json& item : json.items()) result.push_back(size(item));
    return result;
  }

  SizeInstruction instruction(const Json& json) {
    const std::vector<Json> parts = json.items();
    if (parts.empty()) json.fail_expecting("an operation followed by its operands");
    SizeInstruction result{parse_enum<SizeInstruction::Op>(
        parts[0], {"symbol", "data", "add", "mul", "floordiv", "min", "max"})};
    if (parts.size() != (result.is_symbol() ? 2 : 3)) {
      json.fail_expecting(result.is_symbol() ? "an operation and a name"
                                             : "an operation and two sizes");
    }
    if (!result.is_symbol()) return {result.op, size(parts[1]), size(parts[2])};
    result.symbol = parse_unique_name(parts[1], symbols_);
    if (result.op == SizeInstruction::Op::symbol) unbound_symbols_.insert(result.symbol);
    return result;
  }

  Guard guard(const Json& json) const {
    return {{json["size"].integer(0, std::ssize(graph.sizes) - 1), true},
            parse_enum<Guard::Test>(json["is"], {"zero", "nonzero", "nonnegative"}),
            json["text"].text()};
  }

  Value value(const Json& json) const {
    Value result{json["name"].text(), parse_dtype(json["dtype"]), sizes(json["shape"])};
    Dims fixed, axes(result.shape.size());
    for (const SymInt& size : result.shape) fixed.push_back(size.is_computed ? 1 : size.number);
    if (!is_valid_shape(fixed)) json["shape"].fail_expecting(kValidShapeRule);
    for (const Json& axis : json["order"].items()) result.order.push_back(axis.integer());
    std::iota(axes.begin(), axes.end(), 0);
    if (!std::ranges::is_permutation(result.order, axes)) {
      json["order"].fail_expecting("a list that has each axis once");
    }
    return result;
  }

  size_t define(const Json& json, ValueState state) {
    const size_t index = parse_index(json, states_.size());
    if (std::exchange(states_[index], state) != ValueState::undefined) {
      json.fail("defines a value again");
    }
    if (state == ValueState::constant &&
        std::ranges::any_of(graph.values[index].shape, &SymInt::is_computed)) {
      json.fail("defines a constant with a dynamic dimension, but constants have fixed shapes");
    }
    in_scope_.push_back(index);
    return index;
  }

  size_t use(const Json& json) const {
    const size_t index = parse_index(json, states_.size());
    if (states_[index] == ValueState::undefined) json.fail("uses a value before it is defined");
    if (states_[index] == ValueState::out_of_scope) json.fail("uses a value outside its subgraph");
    return index;
  }

  NamedValue input(const Json& json) {
    const NamedValue result{parse_unique_name(json["name"], input_names_),
                            define(json["value"], ValueState::variable)};
    for (const SymInt& size : graph.values[result.value].shape) {
      if (!size.is_computed) continue;
      const SizeInstruction& source = graph.sizes[size.number];
      if (source.op != SizeInstruction::Op::symbol)
        json.fail(
            "has a size that is an expression, but an input's sizes must be numbers or symbols");
      unbound_symbols_.erase(source.symbol);
    }
    return result;
  }

  Node::Attribute attribute(const Json& json, bool is_fixed) const {
    if (json.is_string()) return json.text();
    if (json.has("float")) return parse_float(json["float"]);
    if (json.has("floats")) {
      std::vector<double> reals;
      for (const Json& item : json["floats"].items()) reals.push_back(parse_float(item));
      return reals;
    }
    std::vector<SymInt> list = json.is_list() ? sizes(json) : std::vector{size(json)};
    if (is_fixed && std::ranges::any_of(list, &SymInt::is_computed)) {
      json.fail("depends on a dynamic dimension, but belongs to a constant node");
    }
    if (json.is_list()) return list;
    return list[0];
  }

  // An op that the file takes from a plug-in may have become the name of a built-in op since.
  std::string op_name(const std::string& stored) const {
    return plugin_ops_.contains(stored) ? plugin_op_name(stored) : stored;
  }

  Node node(const Json& json) {
    Node result{.op = op_name(json["op"].text()),
                .is_constant = json.has("constant") && json["constant"].flag()};
    if (!graph.versions.contains(result.op)) json["op"].fail("has no entry in 'ops'");
    if (json.has("graphs")) {
      for (const Json& item : json["graphs"].items()) result.graphs.push_back(subgraph(item));
    }
    for (const Json& item : json["inputs"].items()) {
      result.inputs.push_back(use(item));
      if (result.is_constant && states_[result.inputs.back()] != ValueState::constant) {
        item.fail("is not a constant, but is an input of a constant node");
      }
    }
    for (const Json& item : json["outputs"].items()) {
      result.outputs.push_back(
          define(item, result.is_constant ? ValueState::constant : ValueState::variable));
    }
    for (const auto& [name, item] : json["attributes"].members()) {
      result.attributes[name] = attribute(item, result.is_constant);
    }
    add_frozen_defaults(result);
    if (json.has("overwrites")) result.overwrites = overwrites(json["overwrites"], result);
    return result;
  }

  Subgraph subgraph(const Json& json) {
    const size_t outer = in_scope_.size();
    Subgraph result;
    for (const Json& item : json["inputs"].items()) {
      result.inputs.push_back(define(item, ValueState::variable));
    }
    for (const Json& item : json["guards"].items()) result.guards.push_back(guard(item));
    for (const Json& item : json["nodes"].items()) {
      result.nodes.push_back(node(item));
      if (result.nodes.back().is_constant)
        item.fail("is a constant node, which a subgraph cannot have");
    }
    for (const Json& item : json["outputs"].items()) result.outputs.push_back(use(item));
    for (; in_scope_.size() > outer; in_scope_.pop_back()) {
      states_[in_scope_.back()] = ValueState::out_of_scope;
    }
    return result;
  }

  static std::vector<size_t> overwrites(const Json& json, const Node& node) {
    std::vector<size_t> indices;
    for (const Json& item : json.items()) indices.push_back(parse_index(item, node.inputs.size()));
    if (!indices.empty() &&
        std::set(indices.begin(), indices.end()).size() != node.outputs.size()) {
      json.fail_expecting("the index of a different input for each output");
    }
    if (indices.size() > node.outputs.size()) json.fail_expecting("one index for each output");
    return indices;
  }

  InputUpdate update(const Json& json) {
    const InputUpdate result{parse_index(json["input"], graph.inputs.size()), use(json["value"])};
    if (!updated_inputs_.insert(result.input).second)
      json.fail("updates an input that an earlier entry already updates");
    return result;
  }

  std::vector<ValueState> states_;
  std::vector<size_t> in_scope_;
  std::set<std::string> symbols_, unbound_symbols_, input_names_, output_names_, plugin_ops_;
  std::set<size_t> updated_inputs_;
};

void add_uses(const std::vector<Node>& nodes, std::vector<int64_t>& uses) {
  for (const Node& node : nodes) {
    for (const size_t value : node.inputs) ++uses[value];
    for (const Subgraph& graph : node.graphs) {
      add_uses(graph.nodes, uses);
      for (const size_t value : graph.outputs) ++uses[value];
    }
  }
}

}  // namespace

Graph parse_graph(std::string_view json) {
  return GraphParser(Json::parse(json, "its graph")).graph;
}

std::vector<int64_t> count_uses(const Graph& graph) {
  std::vector<int64_t> uses(graph.values.size());
  add_uses(graph.nodes, uses);
  for (const NamedValue& output : graph.outputs) ++uses[output.value];
  for (const InputUpdate& update : graph.updates) ++uses[update.value];
  return uses;
}

}  // namespace tenon
