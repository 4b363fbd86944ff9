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

std::string shape_text(const Dims& shape) {
  return tuple_text(shape, [](int64_t size) { return std::to_string(size); });
}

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

Sizes::Sizes(const Graph& graph, std::span<const Layout* const> inputs)
    : results_(graph.sizes.size()) {
  bind_symbols(graph, inputs);
  int64_t known = 0;
  while (known < std::ssize(results_) && evaluate(graph.sizes[known], results_[known])) ++known;
  // A guard explains better than the division by zero that it stands before.
  for (const Guard& guard : graph.guards) {
    if (guard.size.number >= known || holds(guard.test, (*this)(guard.size))) continue;
    throw Error(Error::Kind::shape, "the model needs " + guard.text + ", but " + bindings_ +
                                        ". Give inputs for which that holds, or trace the model "
                                        "with inputs like these.");
  }
  if (known < std::ssize(results_)) throw misfit("a size overflows, or is divided by zero");
}

void Sizes::bind_symbols(const Graph& graph, std::span<const Layout* const> inputs) {
  if (inputs.size() != graph.inputs.size()) {
    const auto names = tuple_text(graph.inputs, [](const Named& input) { return input.name; });
    throw Error(Error::Kind::argument, "got " + std::to_string(inputs.size()) +
                                           " inputs, but the model takes " + names +
                                           ". Give each of those.");
  }
  std::vector<const std::string*> sources(results_.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    check_input(graph, i, *inputs[i]);
    const auto& [name, value] = graph.inputs[i];
    for (int axis = 0; axis < inputs[i]->rank(); ++axis) {
      const auto [place, is_symbol] = graph.values[value].shape[axis];
      if (!is_symbol) continue;
      const int64_t size = inputs[i]->shape[axis];
      const std::string& symbol = graph.sizes[place].symbol;
      if (!sources[place]) {
        sources[place] = &name;
        results_[place] = size;
        bindings_ += (bindings_.empty() ? "" : ", ") + symbol + " = " + std::to_string(size);
      } else if (results_[place] != size) {
        throw Error(Error::Kind::shape,
                    "the size '" + symbol + "' is " + std::to_string(results_[place]) +
                        " in the input '" + *sources[place] + "', but " + std::to_string(size) +
                        " on axis " + std::to_string(axis) + " of '" + name +
                        "'. The model expects one value for it. Make them equal.");
      }
    }
  }
}

bool Sizes::evaluate(const Instruction& instruction, int64_t& result) const {
  const int64_t a = (*this)(instruction.left), b = (*this)(instruction.right);
  switch (instruction.op) {
    case Instruction::Op::symbol:
      break;
    case Instruction::Op::add:
      return !__builtin_add_overflow(a, b, &result);
    case Instruction::Op::mul:
      return !__builtin_mul_overflow(a, b, &result);
    case Instruction::Op::floordiv:
      if (b == 0 || (a == INT64_MIN && b == -1)) return false;
      result = a / b - (a % b != 0 && (a < 0) != (b < 0));
      break;
    case Instruction::Op::min:
      result = std::min(a, b);
      break;
    case Instruction::Op::max:
      result = std::max(a, b);
  }
  return true;
}

Dims Sizes::operator()(const std::vector<Size>& sizes) const {
  Dims result;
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

Error Sizes::misfit(const std::string& fault) const {
  if (bindings_.empty()) return damaged(fault);
  return {Error::Kind::shape, "with " + bindings_ + ", " + fault +
                                  ". Give inputs of other sizes. If none work, the model is "
                                  "damaged: export it again."};
}

}  // namespace tenon
