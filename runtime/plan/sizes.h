// Evaluates a graph's dynamic sizes for the inputs of one run.
#pragma once

#include <optional>
#include <span>

#include "base/error.h"
#include "format/graph.h"
#include "kernel/validation.h"

namespace tenon {

// Throws unless the graph input at `index` can have this layout, whatever the other inputs are.
void check_input(const Graph& graph, size_t index, const Layout& layout);

// Whether an attribute depends on a dynamic size.
bool is_dynamic(const Node::Attribute& attribute);

// Returns a node's `Signature::last_dynamic_axis`, given which axes of its first input and its
// first output are dynamic. The input counts because a global pooling's output is static.
int last_dynamic_axis(const std::vector<bool>& input, const std::vector<bool>& output);

// Binds a graph's symbols to integers, and holds the results of its size program. A size is known
// once all of its symbols are bound, unless it overflows or is divided by zero.
class SizeEnvironment {
 public:
  // Binds no symbols, which is enough for values and nodes with static shapes.
  SizeEnvironment() = default;
  // For a graph without control nodes. Throws, saying what the model expects, unless the inputs
  // match the graph and its guards hold.
  SizeEnvironment(const Graph& graph, std::span<const Layout* const> inputs);

  // Clears every binding, and binds the inputs' symbols from their shapes. Throws unless the inputs
  // match the graph.
  void bind_inputs(const Graph& graph, std::span<const Layout* const> inputs);
  // Throws unless `value` has the shape of `layout`. Binds any unbound `data` symbols in that
  // shape.
  void match(const Value& value, const Layout& layout);
  size_t bound_count() const { return bound_.size(); }
  // Unbinds all but the first `count` symbols that were bound.
  void unbind(size_t count);

  // These throw unless the guards hold. The second skips guards whose sizes are not yet known.
  void check(const std::vector<Guard>& guards) const;
  void check_known(const std::vector<Guard>& guards) const;

  bool is_known(SymInt size) const { return !size.is_computed || results_[size.number]; }
  // Evaluates a size, and throws unless it is known.
  int64_t operator()(SymInt size) const;
  Dims operator()(const std::vector<SymInt>& sizes) const;
  Attribute resolve(const Node::Attribute& attribute) const;

  // Returns the dense layout of a value, in the value's memory order.
  Layout layout(const Value& value) const;
  // Returns a signature with the node's op, outputs and attributes. The caller adds the inputs.
  Signature signature(const Graph& graph, const Node& node, int threads) const;

  // Returns the error for a graph whose shapes are inconsistent. It blames the inputs if any symbol
  // is bound, and otherwise the file.
  Error inconsistency_error(const std::string& problem) const;

 private:
  std::optional<int64_t> evaluate(const SizeInstruction& instruction) const;
  void evaluate_from(size_t index);
  void bind(size_t symbol, int64_t size);
  [[noreturn]] void fail_unequal_sizes(size_t input, int axis, int64_t size) const;
  // Formats the bound symbols: "batch = 2, width = 7".
  std::string bindings_text() const;

  const Graph* graph_ = nullptr;
  std::vector<std::optional<int64_t>> results_;
  // The instruction indices of the bound symbols, in the order in which they were bound.
  std::vector<size_t> bound_;
};

}  // namespace tenon
