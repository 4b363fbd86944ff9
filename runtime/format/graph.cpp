#include "format/graph.h"

#include <cmath>
#include <numeric>
#include <set>

#include "format/json.h"
#include "format/limits.h"
#include "kernel/schema.h"

namespace tenon {
namespace {

// Gives a node the attributes that its op gained after the file was written.
void add_frozen_defaults(Node& node) {
  const OpSchema* schema = find_schema(node.op);
  if (!schema) return;
  for (const AttributeSchema& attribute : schema->attributes) {
    if (!attribute.frozen_default) continue;
    node.attributes.emplace(attribute.name, Size{*attribute.frozen_default});
  }
}

template <class Enum>
Enum choice(const Json& json, std::initializer_list<std::string_view> names) {
  const auto found = std::ranges::find(names, json.text());
  if (found == names.end()) json.refuse("is unknown: '" + json.text() + "'");
  return static_cast<Enum>(found - names.begin());
}

DType dtype_from(const Json& json) {
  for (int code = 0; code <= static_cast<int>(DType::f64); ++code) {
    if (name_of(static_cast<DType>(code)) == json.text()) return static_cast<DType>(code);
  }
  json.refuse("is not a dtype of Tenon");
}

double real_from(const Json& json) {
  constexpr double kSpecial[]{INFINITY, -INFINITY, NAN};
  return json.is_text() ? kSpecial[choice<int>(json, {"inf", "-inf", "nan"})] : json.real();
}

size_t index_from(const Json& json, size_t count) {
  return json.integer(0, static_cast<int64_t>(count) - 1);
}

class Parser {
 public:
  explicit Parser(const Json& json) {
    for (const auto& [op, version] : json["ops"].members()) graph.versions[op] = version.integer(1);
    for (const auto& [op, name] : json["plugins"].members()) graph.plugins[op] = name.text();
    for (const Json& item : json["sizes"].items()) graph.sizes.push_back(instruction(item));
    for (const Json& item : json["guards"].items()) graph.guards.push_back(guard(item));
    for (const Json& item : json["values"].items()) graph.values.push_back(value(item));
    states_.resize(graph.values.size());
    for (const Json& item : json["inputs"].items()) graph.inputs.push_back(input(item));
    if (!unbound_.empty()) throw damaged("no input has the size '" + *unbound_.begin() + "'");
    for (const Json& item : json["constants"].items()) {
      graph.constants.push_back({item["tensor"].text(), define(item["value"], State::constant)});
    }
    for (const Json& item : json["nodes"].items()) graph.nodes.push_back(node(item));
    for (const Json& item : json["outputs"].items()) {
      graph.outputs.push_back({new_name(item["name"], output_names_), use(item["value"])});
    }
    for (const Json& item : json["updates"].items()) graph.updates.push_back(update(item));
  }

  Graph graph;

 private:
  enum class State { undefined, constant, variable, out_of_scope };

  static std::string new_name(const Json& json, std::set<std::string>& taken) {
    if (!taken.insert(json.text()).second) json.refuse("repeats '" + json.text() + "'");
    return json.text();
  }

  Size size(const Json& json) const {
    if (!json.is_table()) return {json.integer()};
    return {json["size"].integer(0, std::ssize(graph.sizes) - 1), true};
  }

  std::vector<Size> sizes(const Json& json) const {
    std::vector<Size> result;
    for (const Json& item : json.items()) result.push_back(size(item));
    return result;
  }

  Instruction instruction(const Json& json) {
    const std::vector<Json> parts = json.items();
    if (parts.empty()) json.refuse("is empty");
    Instruction result{choice<Instruction::Op>(
        parts[0], {"symbol", "data", "add", "mul", "floordiv", "min", "max"})};
    if (parts.size() != (result.is_symbol() ? 2 : 3)) {
      json.refuse("has the wrong number of operands");
    }
    if (!result.is_symbol()) return {result.op, size(parts[1]), size(parts[2])};
    result.symbol = new_name(parts[1], symbols_);
    if (result.op == Instruction::Op::symbol) unbound_.insert(result.symbol);
    return result;
  }

  Guard guard(const Json& json) const {
    return {{json["size"].integer(0, std::ssize(graph.sizes) - 1), true},
            choice<Guard::Test>(json["is"], {"zero", "nonzero", "nonnegative"}),
            json["text"].text()};
  }

  Value value(const Json& json) const {
    Value result{json["name"].text(), dtype_from(json["dtype"]), sizes(json["shape"])};
    Dims fixed, axes(result.shape.size());
    for (const Size& size : result.shape) fixed.push_back(size.is_computed ? 1 : size.number);
    if (!is_valid_shape(fixed)) json["shape"].refuse("is not one that a tensor can have");
    for (const Json& axis : json["order"].items()) result.order.push_back(axis.integer());
    std::iota(axes.begin(), axes.end(), 0);
    if (!std::ranges::is_permutation(result.order, axes)) {
      json["order"].refuse("does not list each axis once");
    }
    return result;
  }

  size_t define(const Json& json, State state) {
    const size_t index = index_from(json, states_.size());
    if (std::exchange(states_[index], state) != State::undefined) {
      json.refuse("defines a value again");
    }
    if (state == State::constant &&
        std::ranges::any_of(graph.values[index].shape, &Size::is_computed)) {
      json.refuse("is a constant whose shape is not fixed");
    }
    in_scope_.push_back(index);
    return index;
  }

  size_t use(const Json& json) const {
    const size_t index = index_from(json, states_.size());
    if (states_[index] == State::undefined) json.refuse("uses a value before it is defined");
    if (states_[index] == State::out_of_scope) json.refuse("uses a value outside its subgraph");
    return index;
  }

  Named input(const Json& json) {
    const Named result{new_name(json["name"], input_names_),
                       define(json["value"], State::variable)};
    for (const Size& size : graph.values[result.value].shape) {
      if (!size.is_computed) continue;
      const Instruction& source = graph.sizes[size.number];
      if (source.op != Instruction::Op::symbol) json.refuse("has a size that is an expression");
      unbound_.erase(source.symbol);
    }
    return result;
  }

  Node::Attribute attribute(const Json& json, bool is_fixed) const {
    if (json.is_text()) return json.text();
    if (json.has("float")) return real_from(json["float"]);
    if (json.has("floats")) {
      std::vector<double> reals;
      for (const Json& item : json["floats"].items()) reals.push_back(real_from(item));
      return reals;
    }
    std::vector<Size> list = json.is_list() ? sizes(json) : std::vector{size(json)};
    if (is_fixed && std::ranges::any_of(list, &Size::is_computed)) {
      json.refuse("is not fixed, in a constant node");
    }
    if (json.is_list()) return list;
    return list[0];
  }

  Node node(const Json& json) {
    Node result{.op = json["op"].text(),
                .is_constant = json.has("constant") && json["constant"].flag()};
    if (!graph.versions.contains(result.op)) json["op"].refuse("has no entry in 'ops'");
    if (json.has("graphs")) {
      for (const Json& item : json["graphs"].items()) result.graphs.push_back(subgraph(item));
    }
    for (const Json& item : json["inputs"].items()) {
      result.inputs.push_back(use(item));
      if (result.is_constant && states_[result.inputs.back()] != State::constant) {
        item.refuse("is not a constant, in a constant node");
      }
    }
    for (const Json& item : json["outputs"].items()) {
      result.outputs.push_back(
          define(item, result.is_constant ? State::constant : State::variable));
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
      result.inputs.push_back(define(item, State::variable));
    }
    for (const Json& item : json["guards"].items()) result.guards.push_back(guard(item));
    for (const Json& item : json["nodes"].items()) {
      result.nodes.push_back(node(item));
      if (result.nodes.back().is_constant) item.refuse("is a constant node, in a subgraph");
    }
    for (const Json& item : json["outputs"].items()) result.outputs.push_back(use(item));
    for (; in_scope_.size() > outer; in_scope_.pop_back()) {
      states_[in_scope_.back()] = State::out_of_scope;
    }
    return result;
  }

  static std::vector<size_t> overwrites(const Json& json, const Node& node) {
    std::vector<size_t> places;
    for (const Json& item : json.items()) places.push_back(index_from(item, node.inputs.size()));
    if (!places.empty() && std::set(places.begin(), places.end()).size() != node.outputs.size()) {
      json.refuse("does not name an operand of its own for each output");
    }
    if (places.size() > node.outputs.size()) json.refuse("is longer than the outputs");
    return places;
  }

  Update update(const Json& json) {
    const Update result{index_from(json["input"], graph.inputs.size()), use(json["value"])};
    if (!updated_.insert(result.input).second) json.refuse("updates an input again");
    return result;
  }

  std::vector<State> states_;
  std::vector<size_t> in_scope_;
  std::set<std::string> symbols_, unbound_, input_names_, output_names_;
  std::set<size_t> updated_;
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

Graph parse_graph(std::string_view json) { return Parser(Json::parse(json, "its graph")).graph; }

std::vector<int64_t> count_uses(const Graph& graph) {
  std::vector<int64_t> uses(graph.values.size());
  add_uses(graph.nodes, uses);
  for (const Named& output : graph.outputs) ++uses[output.value];
  for (const Update& update : graph.updates) ++uses[update.value];
  return uses;
}

}  // namespace tenon
