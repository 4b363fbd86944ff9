#pragma once

#include <span>

#include "base/error.h"
#include "format/graph.h"
#include "kernel/signature.h"

namespace tenon {

// As Python prints one: (2, 3).
std::string shape_text(const Dims& shape);

// Throws unless input `index` can have this layout, whatever the other inputs are.
void check_input(const Graph& graph, size_t index, const Layout& layout);

// The results of a graph's size program.
class Sizes {
 public:
  // Enough for values and nodes that are fixed.
  Sizes() = default;
  // Throws, saying what the model expects, unless the inputs suit it and its guards hold.
  Sizes(const Graph& graph, std::span<const Layout* const> inputs);

  int64_t operator()(Size size) const {
    return size.is_computed ? results_[size.number] : size.number;
  }
  Dims operator()(const std::vector<Size>& sizes) const;

  // Dense, in the value's order.
  Layout layout(const Value& value) const;
  // The node's op, outputs and attributes. The inputs are left to the caller.
  Signature signature(const Graph& graph, const Node& node, int threads) const;

  // The error for a graph that does not hold together: the inputs' fault if sizes depend on them.
  Error misfit(const std::string& fault) const;

 private:
  void bind_symbols(const Graph& graph, std::span<const Layout* const> inputs);
  bool evaluate(const Instruction& instruction, int64_t& result) const;

  Dims results_;
  // Such as "batch = 2, width = 7".
  std::string bindings_;
};

}  // namespace tenon
