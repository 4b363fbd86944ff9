// A graph as docs/format.md describes it.
#pragma once

#include <map>
#include <string>
#include <variant>

#include "base/layout.h"

namespace tenon {

// A number, or the place of the instruction that computes one.
struct Size {
  int64_t number = 0;
  bool is_computed = false;

  bool operator==(const Size&) const = default;
};

struct Instruction {
  enum class Op { symbol, data, add, mul, floordiv, min, max };

  bool is_symbol() const { return op == Op::symbol || op == Op::data; }

  Op op;
  Size left, right;
  std::string symbol;
};

struct Guard {
  enum class Test { zero, nonzero, nonnegative };

  Size size;
  Test test;
  std::string text;
};

struct Value {
  std::string name;
  DType dtype;
  std::vector<Size> shape;
  Dims order;
};

struct Node;

// Its nodes may use whatever is defined before the node that owns it.
struct Subgraph {
  std::vector<size_t> inputs, outputs;
  std::vector<Guard> guards;
  std::vector<Node> nodes;
};

struct Node {
  using Attribute = std::variant<Size, double, std::vector<Size>, std::vector<double>, std::string>;

  std::string op;
  std::vector<size_t> inputs, outputs;
  std::map<std::string, Attribute> attributes;
  bool is_constant = false;
  // Empty, or a place among the inputs for each output.
  std::vector<size_t> overwrites;
  std::vector<Subgraph> graphs;
  // Equal for nodes that differ only in their operands, as those of repeated layers do.
  size_t kind = 0;
};

// An input, an output, or a constant with its tensor's name.
struct Named {
  std::string name;
  size_t value;
};

struct Update {
  size_t input, value;
};

struct Graph {
  std::map<std::string, int64_t> versions;
  std::map<std::string, std::string> plugins;
  std::vector<Instruction> sizes;
  std::vector<Guard> guards;
  std::vector<Value> values;
  std::vector<Named> inputs, constants, outputs;
  std::vector<Node> nodes;
  std::vector<Update> updates;
};

// In the result every index is in range, each value is defined once and before it is used, and the
// inputs give each `symbol` a value. Nothing is yet known of the ops.
Graph parse_graph(std::string_view json);

// How often each value is an operand or a result, in subgraphs too.
std::vector<int64_t> count_uses(const Graph& graph);

}  // namespace tenon
