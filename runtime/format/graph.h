// The in-memory form of the graph that docs/format.md specifies. Values are referred to by their
// index in `Graph::values`.
#pragma once

#include <map>
#include <string>
#include <variant>

#include "base/layout.h"

namespace tenon {

// An integer that may depend on dynamic dimensions. `number` is the integer itself or, if
// `is_computed`, the index of the instruction that computes it.
struct SymInt {
  int64_t number = 0;
  bool is_computed = false;

  bool operator==(const SymInt&) const = default;
};

// One instruction of the integer program that computes a graph's dynamic sizes. A `symbol` gets its
// value from an input's shape, and a `data` symbol from the result of a control node.
struct SizeInstruction {
  enum class Op { symbol, data, add, mul, floordiv, min, max };

  bool is_symbol() const { return op == Op::symbol || op == Op::data; }

  Op op;
  SymInt left, right;
  std::string symbol;
};

// A condition on dynamic sizes that tracing assumed. `text` states it for the user.
struct Guard {
  enum class Test { zero, nonzero, nonnegative };

  SymInt size;
  Test test;
  std::string text;
};

struct Value {
  std::string name;
  DType dtype;
  std::vector<SymInt> shape;
  // The axes from outermost in memory to innermost.
  Dims order;
};

struct Node;

// A branch of a `cond` or the body of a `loop`. Its nodes may use any value that is defined before
// the node that owns it.
struct Subgraph {
  std::vector<size_t> inputs, outputs;
  std::vector<Guard> guards;
  std::vector<Node> nodes;
};

struct Node {
  using Attribute =
      std::variant<SymInt, double, std::vector<SymInt>, std::vector<double>, std::string>;

  std::string op;
  std::vector<size_t> inputs, outputs;
  std::map<std::string, Attribute> attributes;
  bool is_constant = false;
  // Either empty, or for each output the index of the input whose memory it takes over.
  std::vector<size_t> overwrites;
  std::vector<Subgraph> graphs;
  // Nodes that differ only in their inputs, as those of repeated layers do, have the same class.
  // The scheduler validates and lowers one node for each class and input layout.
  size_t equivalence_class = 0;
  // The dynamic sizes in the node's outputs and attributes.
  std::vector<SymInt> dynamic_sizes;
  // As in `Signature`.
  int last_dynamic_axis = -1;
  // Set for a layer whose weight was packed when the model loaded.
  bool has_packed_weight = false;
};

// A graph input, a graph output, or a constant with the name of its tensor.
struct NamedValue {
  std::string name;
  size_t value;
};

// After a run, the graph input at index `input` holds `value`.
struct InputUpdate {
  size_t input, value;
};

struct Graph {
  // By op name: the version that the graph needs, and the plug-in that supplies the op.
  std::map<std::string, int64_t> versions;
  std::map<std::string, std::string> plugins;
  std::vector<SizeInstruction> sizes;
  std::vector<Guard> guards;
  std::vector<Value> values;
  std::vector<NamedValue> inputs, constants, outputs;
  std::vector<Node> nodes;
  std::vector<InputUpdate> updates;
};

// Parses and validates a graph's structure: every index is in range, each value is defined once and
// before its uses, and the inputs determine each `symbol`. Ops are validated later.
Graph parse_graph(std::string_view json);

// Counts the uses of each value as a node's input or as an output, in subgraphs too.
std::vector<int64_t> count_uses(const Graph& graph);

}  // namespace tenon
