#include "plan/sizes.h"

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

bool holds(Guard::Test test, int64_t size) {
  return test == Guard::Test::nonnegative ? size >= 0 : (size == 0) == (test == Guard::Test::zero);
}

}  // namespace

void check_input(const Graph& graph, size_t index, const Layout& layout) {
  const Value& value = graph.values[graph.inputs[index].value];
  const auto refuse = [&](Error::Kind kind, const std::string& found, const std::string& remedy) {
    const std::string expected = tuple_text(value.shape, [&](Size size) {
      return size.is_computed ? graph.sizes[size.number].symbol : std::to_string(size.number);
    });
    throw Error(kind, "the input '" + graph.inputs[index].name + "' " + found +
                          ", but the model expects " + std::string(name_of(value.dtype)) +
                          " of shape " + expected + ". " + remedy);
  };
  const auto refuse_shape = [&](const std::string& remedy) {
    refuse(Error::Kind::shape, "has shape " + shape_text(layout.shape), remedy);
  };
  if (layout.dtype != value.dtype) {
    refuse(Error::Kind::dtype, "is " + std::string(name_of(layout.dtype)), "Convert it.");
  }
  if (layout.shape.size() != value.shape.size()) {
    refuse_shape("Give it " + std::to_string(value.shape.size()) + " axes.");
  }
  for (int axis = 0; axis < layout.rank(); ++axis) {
    const Size size = value.shape[axis];
    if (size.is_computed || size.number == layout.shape[axis]) continue;
    refuse_shape("Give axis " + std::to_string(axis) + " the size " + std::to_string(size.number) +
                 ", or export the model with that axis dynamic.");
  }
  if (!is_valid_shape(layout.shape)) refuse_shape("Give it sizes that a tensor can have.");
}

Sizes::Sizes(const Graph& graph, std::span<const Layout* const> inputs) {
  start(graph, inputs);
  check(graph.guards);
  for (int64_t place = 0; place < std::ssize(results_); ++place) (*this)(Size{place, true});
}

void Sizes::start(const Graph& graph, std::span<const Layout* const> inputs) {
  if (inputs.size() != graph.inputs.size()) {
    const auto names = tuple_text(graph.inputs, [](const Named& input) { return input.name; });
    throw Error(Error::Kind::argument, "got " + std::to_string(inputs.size()) +
                                           " inputs, but the model takes " + names +
                                           ". Give each of those.");
  }
  graph_ = &graph;
  results_.assign(graph.sizes.size(), std::nullopt);
  bound_.clear();
  for (size_t i = 0; i < inputs.size(); ++i) {
    check_input(graph, i, *inputs[i]);
    for (int axis = 0; axis < inputs[i]->rank(); ++axis) {
      const auto [place, is_symbol] = graph.values[graph.inputs[i].value].shape[axis];
      if (!is_symbol) continue;
      const int64_t size = inputs[i]->shape[axis];
      if (!results_[place]) results_[bound_.emplace_back(place)] = size;
      if (results_[place] != size) refuse_unequal(i, axis, size);
    }
  }
  evaluate_from(0);
}

void Sizes::refuse_unequal(size_t input, int axis, int64_t size) const {
  const auto& [name, value] = graph_->inputs[input];
  const Size symbol = graph_->values[value].shape[axis];
  const auto source = std::ranges::find_if(graph_->inputs, [&](const Named& other) {
    return std::ranges::count(graph_->values[other.value].shape, symbol) > 0;
  });
  throw Error(Error::Kind::shape, "the size '" + graph_->sizes[symbol.number].symbol + "' is " +
                                      std::to_string((*this)(symbol)) + " in the input '" +
                                      source->name + "', but " + std::to_string(size) +
                                      " on axis " + std::to_string(axis) + " of '" + name +
                                      "'. The model expects one value for it. Make them equal.");
}

void Sizes::match(const Value& value, const Layout& layout) {
  bool agrees = is_valid_shape(layout.shape);
  for (int axis = 0; agrees && axis < layout.rank(); ++axis) {
    const Size size = value.shape[axis];
    if (!is_known(size) && graph_->sizes[size.number].op == Instruction::Op::data) {
      results_[bound_.emplace_back(size.number)] = layout.shape[axis];
      evaluate_from(size.number);
    }
    agrees = (*this)(size) == layout.shape[axis];
  }
  if (!agrees)
    throw misfit("'" + value.name + "' would have the shape " + shape_text(layout.shape));
}

void Sizes::unbind(size_t count) {
  size_t first = results_.size();
  for (; bound_.size() > count; bound_.pop_back()) {
    results_[bound_.back()].reset();
    first = std::min(first, bound_.back());
  }
  evaluate_from(first);
}

// A guard explains better than the division by zero that it stands before.
void Sizes::check(const std::vector<Guard>& guards) const {
  check_known(guards);
  for (const Guard& guard : guards) (*this)(guard.size);
}

void Sizes::check_known(const std::vector<Guard>& guards) const {
  for (const Guard& guard : guards) {
    if (!is_known(guard.size) || holds(guard.test, (*this)(guard.size))) continue;
    throw Error(Error::Kind::shape, "the model needs " + guard.text + ", but " + bindings() +
                                        ". Give inputs for which that holds, or trace the model "
                                        "with inputs like these.");
  }
}

void Sizes::evaluate_from(size_t place) {
  for (; place < results_.size(); ++place) {
    const Instruction& instruction = graph_->sizes[place];
    if (!instruction.is_symbol()) results_[place] = evaluate(instruction);
  }
}

std::optional<int64_t> Sizes::evaluate(const Instruction& instruction) const {
  if (!is_known(instruction.left) || !is_known(instruction.right)) return {};
  const int64_t a = (*this)(instruction.left), b = (*this)(instruction.right);
  int64_t result;
  switch (instruction.op) {
    case Instruction::Op::add:
      if (__builtin_add_overflow(a, b, &result)) return {};
      return result;
    case Instruction::Op::mul:
      if (__builtin_mul_overflow(a, b, &result)) return {};
      return result;
    case Instruction::Op::floordiv:
      if (b == 0 || (a == INT64_MIN && b == -1)) return {};
      return a / b - (a % b != 0 && (a < 0) != (b < 0));
    case Instruction::Op::min:
      return std::min(a, b);
    default:
      return std::max(a, b);
  }
}

int64_t Sizes::operator()(Size size) const {
  if (!is_known(size)) throw misfit("a size overflows, or is divided by zero, or is not yet known");
  return size.is_computed ? *results_[size.number] : size.number;
}

Dims Sizes::operator()(const std::vector<Size>& sizes) const {
  Dims result;
  result.reserve(sizes.size());
  for (const Size& size : sizes) result.push_back((*this)(size));
  return result;
}

Layout Sizes::layout(const Value& value) const {
  const Dims shape = (*this)(value.shape);
  if (!is_valid_shape(shape)) {
    throw misfit("'" + value.name + "' would have the shape " + shape_text(shape));
  }
  return Layout::dense(value.dtype, shape, value.order);
}

Signature Sizes::signature(const Graph& graph, const Node& node, int threads) const {
  Signature result{.op = node.op, .threads = threads};
  for (const size_t value : node.outputs) result.outputs.push_back(layout(graph.values[value]));
  const auto resolve = [&](const auto& attribute) -> Attribute {
    if constexpr (requires { (*this)(attribute); }) {
      return (*this)(attribute);
    } else {
      return attribute;
    }
  };
  for (const auto& [name, attribute] : node.attributes) {
    result.attributes.emplace(name, std::visit(resolve, attribute));
  }
  return result;
}

std::string Sizes::bindings() const {
  std::string text;
  for (const size_t place : bound_) {
    text += (text.empty() ? "" : ", ") + graph_->sizes[place].symbol + " = " +
            std::to_string(*results_[place]);
  }
  return text;
}

Error Sizes::misfit(const std::string& fault) const {
  if (bound_.empty()) return damaged(fault);
  return {Error::Kind::shape, "with " + bindings() + ", " + fault +
                                  ". Give inputs of other sizes. If none work, the model is "
                                  "damaged: export it again."};
}

}  // namespace tenon
