#include <algorithm>
#include <ranges>

#include "plan/families.h"

namespace tenon::family {
namespace {

constexpr int64_t kOperandsOfStep = 3;

// Returns the data's dtype. A Python number beside half data is float32.
DType check_operands(const Signature& s) {
  const auto data = std::span(s.inputs).subspan(s.op == "where");
  const DType dtype = std::ranges::min(data, {}, [](auto& x) { return item_size(x.dtype); }).dtype;
  for (const Layout& x : data) {
    need(x.dtype == dtype || (is_floating(dtype) && x.dtype == widened(dtype)),
         "dtypes that agree");
  }
  need(s.op != "where" || s.inputs[0].dtype == DType::b8, "a bool condition");
  return dtype;
}

Dims shape_of_all(const std::vector<Layout>& operands) {
  Dims shape;
  for (const Layout& x : operands) shape = broadcast(shape, x.shape);
  return shape;
}

int64_t arity_of_step(std::string_view op) {
  if (op == "identity" || op == "gelu_tanh") return 1;
  const Rule* rule = find_rule(op);
  need(rule && (rule->check == elementwise || rule->check == comparison || rule->check == gelu) &&
           !op.ends_with("shift"),
       "steps that are elementwise ops on floats");
  return static_cast<int64_t>(rule->inputs.least);
}

}  // namespace

Dims broadcast(const Dims& a, const Dims& b) {
  if (a.size() < b.size()) return broadcast(b, a);
  Dims result = a;
  for (size_t axis = 0; axis < b.size(); ++axis) {
    int64_t& size = result[a.size() - b.size() + axis];
    need(size == b[axis] || size == 1 || b[axis] == 1, "shapes that broadcast");
    if (size == 1) size = b[axis];
  }
  return result;
}

void elementwise(const Signature& s) {
  need_form(s.outputs[0], check_operands(s), shape_of_all(s.inputs));
}

void comparison(const Signature& s) {
  check_operands(s);
  need_form(s.outputs[0], DType::b8, shape_of_all(s.inputs));
}

void gelu(const Signature& s) {
  need(is_among(s.text("approximate"), "none tanh"), "'none' or 'tanh' as its approximation");
  elementwise(s);
}

void elementwise_group(const Signature& s) {
  const Dims& shape = s.outputs[0].shape;
  need(broadcast(shape_of_all(s.inputs), shape) == shape, "operands that broadcast to its results");
  for (const Layout& y : s.outputs) need(y.shape == shape, "results of one shape");

  const Dims &operands = s.dims("operands"), &results = s.dims("results");
  const int64_t steps = std::ssize(std::get<std::vector<double>>(s.attribute("parameters")));
  auto names = std::string_view(s.text("steps")) | std::views::split(',');
  need(std::ranges::distance(names) == steps && std::ssize(operands) == steps * kOperandsOfStep,
       "a name, a parameter and three operands for each step");
  int64_t known = std::ssize(s.inputs);
  const auto is_known = [&](int64_t value) { return value >= 0 && value < known; };
  for (auto first = operands.begin(); const auto& name : names) {
    need(std::all_of(first, first + arity_of_step({name.begin(), name.end()}), is_known),
         "steps that read only earlier values");
    first += kOperandsOfStep;
    ++known;
  }
  need(results.size() == s.outputs.size() && std::ranges::all_of(results, is_known),
       "one of its values for each result");
}

void copy(const Signature& s) {
  const Dims& shape = s.outputs[0].shape;
  need(broadcast(s.inputs[0].shape, shape) == shape, "an operand that broadcasts to its result");
}

void update(const Signature& s) {
  const bool is_adam = s.op == "adam_update";
  const size_t width = is_adam ? 4 + s.flag("amsgrad") : 1 + s.flag("has_velocity");
  const size_t rows = s.outputs.size() / width;
  need(s.outputs.size() == rows * width && s.inputs.size() == 1 + rows * (width + 1), "whole rows");
  need(s.inputs[0].shape == Dims{is_adam ? 5 : 4}, "a vector of its settings");
  for (size_t row = 0; row < rows; ++row) {
    const Layout* operands = &s.inputs[1 + row * (width + 1)];
    for (size_t i = 0; i <= width; ++i) {
      const Dims shape = is_adam && i == width ? Dims() : operands[1].shape;
      need(is_floating(operands[i].dtype) && operands[i].shape == shape, "rows of one shape");
      if (i > 0) need_form(s.outputs[row * width + i - 1], operands[i].dtype, shape);
    }
  }
}

}  // namespace tenon::family
