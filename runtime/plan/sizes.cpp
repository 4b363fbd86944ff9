#include "plan/sizes.h"

#include <algorithm>

#include "format/json.h"
#include "format/limits.h"

namespace tenon {
namespace {

template <class Items, class Text>
std::string tuple_text(const Items& items, Text text_of) {
  std::string text;
  for (const auto& item : items) text += (text.empty() ? "" : ", ") + text_of(item);
  return "(" + text + (items.size() == 1 ? ",)" : ")");
}

bool guard_holds(Guard::Test test, int64_t size) {
  return test == Guard::Test::nonnegative ? size >= 0 : (size == 0) == (test == Guard::Test::zero);
}

}  // namespace

void check_input(const Graph& graph, size_t index, const Layout& layout) {
  const Value& value = graph.values[graph.inputs[index].value];
  const auto fail = [&](Error::Kind kind, const std::string& found, const std::string& remedy) {
    const std::string expected = tuple_text(value.shape, [&](SymInt size) {
      return size.is_computed ? graph.sizes[size.number].symbol : std::to_string(size.number);
    });
    throw Error(kind, "the input '" + graph.inputs[index].name + "' " + found +
                          ", but the model expects " + std::string(name_of(value.dtype)) +
                          " of shape " + expected + ". " + remedy);
  };
  const auto fail_shape = [&](const std::string& remedy) {
    fail(Error::Kind::shape, "has shape " + shape_text(layout.shape), remedy);
  };
  if (layout.dtype != value.dtype) {
    fail(Error::Kind::dtype, "is " + std::string(name_of(layout.dtype)),
         "Convert it to " + std::string(name_of(value.dtype)) + ".");
  }
  if (layout.shape.size() != value.shape.size()) {
    fail_shape("Give it " + std::to_string(value.shape.size()) + " axes.");
  }
  for (int axis = 0; axis < layout.rank(); ++axis) {
    const SymInt size = value.shape[axis];
    if (size.is_computed || size.number == layout.shape[axis]) continue;
    fail_shape("Give axis " + std::to_string(axis) + " the size " + std::to_string(size.number) +
               ", or export the model with that axis dynamic.");
  }
  if (!is_valid_shape(layout.shape)) fail_shape(std::string("Give it ") + kValidShapeRule + ".");
}

bool is_dynamic(const Node::Attribute& attribute) {
  if (const auto* size = std::get_if<SymInt>(&attribute)) return size->is_computed;
  const auto* sizes = std::get_if<std::vector<SymInt>>(&attribute);
  return sizes && std::ranges::any_of(*sizes, &SymInt::is_computed);
}

int last_dynamic_axis(const std::vector<bool>& input, const std::vector<bool>& output) {
  int axis = static_cast<int>(std::max(input.size(), output.size())) - 1;
  const auto is_set = [&](const std::vector<bool>& axes) {
    return axis < std::ssize(axes) && axes[axis];
  };
  while (axis >= 0 && !is_set(input) && !is_set(output)) --axis;
  return axis;
}

SizeEnvironment::SizeEnvironment(const Graph& graph, std::span<const Layout* const> inputs) {
  bind_inputs(graph, inputs);
  check(graph.guards);
  // Throw now if any size cannot be evaluated.
  for (int64_t index = 0; index < std::ssize(results_); ++index) (*this)(SymInt{index, true});
}

void SizeEnvironment::bind_inputs(const Graph& graph, std::span<const Layout* const> inputs) {
  if (inputs.size() != graph.inputs.size()) {
    const auto names = tuple_text(graph.inputs, [](const NamedValue& input) { return input.name; });
    throw Error(Error::Kind::argument, "got " + std::to_string(inputs.size()) +
                                           " inputs, but the model takes " + names +
                                           ". Give one tensor for each of them.");
  }
  graph_ = &graph;
  results_.assign(graph.sizes.size(), std::nullopt);
  bound_.clear();
  for (size_t i = 0; i < inputs.size(); ++i) {
    check_input(graph, i, *inputs[i]);
    for (int axis = 0; axis < inputs[i]->rank(); ++axis) {
      const auto [index, is_symbol] = graph.values[graph.inputs[i].value].shape[axis];
      if (!is_symbol) continue;
      const int64_t size = inputs[i]->shape[axis];
      if (!results_[index]) bind(index, size);
      if (results_[index] != size) fail_unequal_sizes(i, axis, size);
    }
  }
  evaluate_from(0);
}

void SizeEnvironment::bind(size_t symbol, int64_t size) {
  bound_.push_back(symbol);
  results_[symbol] = size;
}

void SizeEnvironment::fail_unequal_sizes(size_t input, int axis, int64_t size) const {
  const auto& [name, value] = graph_->inputs[input];
  const SymInt symbol = graph_->values[value].shape[axis];
  const auto source = std::ranges::find_if(graph_->inputs, [&](const NamedValue& other) {
    return std::ranges::count(graph_->values[other.value].shape, symbol) > 0;
  });
  throw Error(Error::Kind::shape, "the size '" + graph_->sizes[symbol.number].symbol + "' is " +
                                      std::to_string((*this)(symbol)) + " in the input '" +
                                      source->name + "', but " + std::to_string(size) +
                                      " on axis " + std::to_string(axis) + " of '" + name +
                                      "'. The model expects one value for it. Make them equal.");
}

void SizeEnvironment::match(const Value& value, const Layout& layout) {
  bool matches = is_valid_shape(layout.shape);
  for (int axis = 0; matches && axis < layout.rank(); ++axis) {
    const SymInt size = value.shape[axis];
    if (!is_known(size) && graph_->sizes[size.number].op == SizeInstruction::Op::data) {
      bind(size.number, layout.shape[axis]);
      evaluate_from(size.number);
    }
    matches = (*this)(size) == layout.shape[axis];
  }
  if (matches) return;
  const std::string expected = tuple_text(value.shape, [&](SymInt size) {
    return is_known(size) ? std::to_string((*this)(size)) : std::string("?");
  });
  throw inconsistency_error("'" + value.name + "' would have the shape " +
                            shape_text(layout.shape) + ", but the graph declares " + expected);
}

void SizeEnvironment::unbind(size_t count) {
  size_t first = results_.size();
  for (; bound_.size() > count; bound_.pop_back()) {
    results_[bound_.back()].reset();
    first = std::min(first, bound_.back());
  }
  evaluate_from(first);
}

// The known guards come first: a failed guard explains more than the division by zero that it
// exists to prevent.
void SizeEnvironment::check(const std::vector<Guard>& guards) const {
  check_known(guards);
  for (const Guard& guard : guards) (*this)(guard.size);
}

void SizeEnvironment::check_known(const std::vector<Guard>& guards) const {
  for (const Guard& guard : guards) {
    if (!is_known(guard.size) || guard_holds(guard.test, (*this)(guard.size))) continue;
    throw Error(Error::Kind::shape, "the model requires " + guard.text + ", but " +
                                        bindings_text() +
                                        ". Give inputs for which that holds, or trace the model "
                                        "with inputs like these.");
  }
}

void SizeEnvironment::evaluate_from(size_t index) {
  for (; index < results_.size(); ++index) {
    const SizeInstruction& instruction = graph_->sizes[index];
    if (!instruction.is_symbol()) results_[index] = evaluate(instruction);
  }
}

std::optional<int64_t> SizeEnvironment::evaluate(const SizeInstruction& instruction) const {
  if (!is_known(instruction.left) || !is_known(instruction.right)) return {};
  const int64_t a = (*this)(instruction.left), b = (*this)(instruction.right);
  int64_t result;
  switch (instruction.op) {
    case SizeInstruction::Op::add:
      if (__builtin_add_overflow(a, b, &result)) return {};
      return result;
    case SizeInstruction::Op::mul:
      if (__builtin_mul_overflow(a, b, &result)) return {};
      return result;
    case SizeInstruction::Op::floordiv:
      if (b == 0 || (a == INT64_MIN && b == -1)) return {};
      return a / b - (a % b != 0 && (a < 0) != (b < 0));
    case SizeInstruction::Op::min:
      return std::min(a, b);
    default:
      return std::max(a, b);
  }
}

int64_t SizeEnvironment::operator()(SymInt size) const {
  if (!is_known(size))
    throw inconsistency_error("a size overflows, or is divided by zero, or is not yet known");
  return size.is_computed ? *results_[size.number] : size.number;
}

Dims SizeEnvironment::operator()(const std::vector<SymInt>& sizes) const {
  Dims result;
  result.reserve(sizes.size());
  for (const SymInt& size : sizes) result.push_back((*this)(size));
  return result;
}

Attribute SizeEnvironment::resolve(const Node::Attribute& attribute) const {
  const auto evaluate_sizes = [&](const auto& held) -> Attribute {
    if constexpr (requires { (*this)(held); }) {
      return (*this)(held);
    } else {
      return held;
    }
  };
  return std::visit(evaluate_sizes, attribute);
}

Layout SizeEnvironment::layout(const Value& value) const {
  const Dims shape = (*this)(value.shape);
  if (!is_valid_shape(shape)) {
    throw inconsistency_error("'" + value.name + "' would have the shape " + shape_text(shape) +
                              ", but a tensor must have " + kValidShapeRule);
  }
  return Layout::dense(value.dtype, shape, value.order);
}

Signature SizeEnvironment::signature(const Graph& graph, const Node& node, int threads) const {
  Signature result{.op = node.op, .threads = threads};
  for (const size_t value : node.outputs) result.outputs.push_back(layout(graph.values[value]));
  for (const auto& [name, attribute] : node.attributes) {
    result.attributes.emplace(name, resolve(attribute));
  }
  return result;
}

std::string SizeEnvironment::bindings_text() const {
  std::string text;
  for (const size_t index : bound_) {
    text += (text.empty() ? "" : ", ") + graph_->sizes[index].symbol + " = " +
            std::to_string(*results_[index]);
  }
  return text;
}

Error SizeEnvironment::inconsistency_error(const std::string& problem) const {
  if (bound_.empty()) return damaged_model_error(problem);
  return {Error::Kind::shape, "with " + bindings_text() + ", " + problem +
                                  ". Give inputs of other sizes. If none work, the model is "
                                  "damaged: export it again."};
}

}  // namespace tenon
