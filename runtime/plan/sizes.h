#pragma once

#include <optional>
#include <span>

#include "base/error.h"
#include "format/graph.h"
#include "kernel/validation.h"

namespace tenon {

// Throws unless input `index` can have this layout, whatever the other inputs are.
void check_input(const Graph& graph, size_t index, const Layout& layout);

// The results of a graph's size program. A size is known once its symbols are, unless it overflows
// or is divided by zero.
class Sizes {
 public:
  // Enough for values and nodes that are fixed.
  Sizes() = default;
  // For a graph with no control nodes. Throws, saying what the model expects, unless the inputs
  // suit it and its guards hold.
  Sizes(const Graph& graph, std::span<const Layout* const> inputs);

  // Forgets all, and takes the symbols of the inputs from them. Throws unless they suit the graph.
  void start(const Graph& graph, std::span<const Layout* const> inputs);
  // Throws unless `value` has this shape. Its `data` symbols that are not known take their sizes.
  void match(const Value& value, const Layout& layout);
  size_t bound_count() const { return bound_.size(); }
  // Forgets the symbols that were bound after the first `count`.
  void unbind(size_t count);

  // Throws unless the guards hold: all of them, or those whose sizes are known.
  void check(const std::vector<Guard>& guards) const;
  void check_known(const std::vector<Guard>& guards) const;

  bool is_known(Size size) const { return !size.is_computed || results_[size.number]; }
  // Throws unless it is known.
  int64_t operator()(Size size) const;
  Dims operator()(const std::vector<Size>& sizes) const;

  // Dense, in the value's order.
  Layout layout(const Value& value) const;
  // The node's op, outputs and attributes. The inputs are left to the caller.
  Signature signature(const Graph& graph, const Node& node, int threads) const;

  // The error for a graph that does not hold together: the inputs' fault if sizes depend on them.
  Error misfit(const std::string& fault) const;

 private:
  std::optional<int64_t> evaluate(const Instruction& instruction) const;
  void evaluate_from(size_t place);
  [[noreturn]] void refuse_unequal(size_t input, int axis, int64_t size) const;
  // Such as "batch = 2, width = 7".
  std::string bindings() const;

  const Graph* graph_ = nullptr;
  std::vector<std::optional<int64_t>> results_;
  // The places of the symbols that are known, in the order in which they became so.
  std::vector<size_t> bound_;
};

}  // namespace tenon
