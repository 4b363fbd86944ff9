// Prepares the kernels of single elementwise ops and of fused groups of them, by turning each into
// an `ElementwiseProgram`.
#include <algorithm>
#include <ranges>

#include "backends/native/tiling.h"
#include "backends/native/vector/elementwise_program.h"
#include "backends/native/vector/simd.h"
#include "kernel/registry.h"
#include "kernel/schema.h"

namespace tenon::TENON_ISA {
namespace {

template <class T>
bool contains_zero(const T* data, std::span<const SharedAxis> axes) {
  const int64_t stride = axes[0].strides[0];
  for (int64_t i = 0; i < axes[0].size; ++i, data += stride) {
    if (axes.size() == 1 ? *data == 0 : contains_zero(data, axes.subspan(1))) return true;
  }
  return false;
}

// Wraps an integer division so that it checks the divisor for zeros before it writes anything.
Kernel with_divisor_check(Kernel kernel, const Layout& divisor) {
  kernel.run = [divide = std::move(kernel.run), axes = shared_axes({&divisor, 1}),
                item = item_size(divisor.dtype)](const KernelArgs& a) {
    if (item == 1   ? contains_zero(a.input<int8_t>(1), axes)
        : item == 2 ? contains_zero(a.input<int16_t>(1), axes)
        : item == 4 ? contains_zero(a.input<int32_t>(1), axes)
                    : contains_zero(a.input<int64_t>(1), axes)) {
      throw Error(Error::Kind::zero_division,
                  "an integer was divided by zero. Remove the zeros from the divisor, or convert "
                  "it to a floating dtype.");
    }
    divide(a);
  };
  return kernel;
}

// The scalar parameter that the op's loop takes. For gelu, 1 selects the tanh approximation.
template <class T>
T read_parameter(const Signature& s) {
  const OpSchema* schema = find_schema(s.op);
  if (!schema || schema->attributes.empty()) return 0;
  const AttributeSchema& attribute = schema->attributes[0];
  if (attribute.choices.empty()) return s.number<T>(attribute.name);
  return std::ranges::find(attribute.choices, s.text(attribute.name)) - attribute.choices.begin();
}

Kernel prepare_op(const Signature& s) {
  const DType dtype = s.inputs.back().dtype;
  // Bools are computed as floats that are 0 or 1, which take half the space of int64.
  const bool is_logical =
      dtype == DType::b8 && s.op.starts_with("bitwise") && !s.op.ends_with("shift");
  const DType type = is_logical ? DType::f32 : compute_dtype(dtype);
  ElementwiseProgram::Instruction instruction{
      ElementwiseLoop::find(s.op, type, read_parameter<double>(s), read_parameter<int64_t>(s))};
  for (int i = 0; i < instruction.loop.arity; ++i) instruction.operands[i] = i;

  const Kernel kernel = program_kernel(s, {type, {instruction}, {std::ssize(s.inputs)}});
  const bool divides = s.op == "floor_divide" || s.op == "remainder" || s.op == "fmod";
  return divides && type == DType::i64 ? with_divisor_check(kernel, s.inputs[1]) : kernel;
}

Kernel prepare_group(const Signature& s) {
  const auto has_double = [](const std::vector<Layout>& layouts) {
    return std::any_of(layouts.begin(), layouts.end(),
                       [](const Layout& layout) { return layout.dtype == DType::f64; });
  };
  ElementwiseProgram program{has_double(s.inputs) || has_double(s.outputs) ? DType::f64
                                                                           : DType::f32};
  const auto& parameters = std::get<std::vector<double>>(s.attribute("parameters"));
  const int64_t input_count = std::ssize(s.inputs);

  std::string_view names = s.text("steps");
  for (size_t i = 0; i < parameters.size(); ++i) {
    const std::string_view name = names.substr(0, names.find(','));
    names.remove_prefix(std::min(name.size() + 1, names.size()));
    ElementwiseProgram::Instruction instruction{
        ElementwiseLoop::find(name, program.type, parameters[i], 0)};
    std::copy_n(&s.dims("operands")[i * kMaxOperands], instruction.loop.arity,
                instruction.operands.begin());
    program.instructions.push_back(instruction);
  }

  for (int64_t value : s.dims("results")) {
    if (value < input_count || std::count(program.results.begin(), program.results.end(), value)) {
      program.instructions.push_back(
          {ElementwiseLoop::find("identity", program.type, 0, 0), {value}});
      value = input_count + std::ssize(program.instructions) - 1;
    }
    program.results.push_back(value);
  }
  return program_kernel(s, program);
}

Dims broadcast_inputs(const Signature& s) {
  Dims shape;
  for (const Layout& input : s.inputs) shape = broadcast_shapes(shape, input.shape);
  return shape;
}

void check_pointwise(const Signature& s) {
  const OpSchema& schema = *find_schema(s.op);
  // Only `where` has an input before its data.
  for (const Layout& condition : std::span(s.inputs).first(*schema.data_input)) {
    check(condition.dtype == DType::b8, "a bool condition");
  }
  // A Python scalar used with a half tensor is float32, so the tensor has the narrowest dtype.
  const auto data = std::span(s.inputs).subspan(*schema.data_input);
  const DType dtype = std::ranges::min(data, {}, [](auto& x) { return item_size(x.dtype); }).dtype;
  for (const Layout& x : data) {
    check(x.dtype == dtype || (is_floating(dtype) && x.dtype == compute_dtype(dtype)),
          "inputs of one dtype");
  }
  check_tensor("the output", s.outputs[0], schema.returns_bool ? DType::b8 : dtype,
               broadcast_inputs(s));
}

// The number of operands of a step in a group.
int64_t checked_step_arity(std::string_view op) {
  if (op == "identity" || op == "gelu_tanh") return 1;
  const OpSchema* schema = find_schema(op);
  if (schema && schema->is_pointwise && has_float_loop(op)) return schema->inputs.min;
  throw ValidationError{"each step to be an elementwise op on floats", "'" + std::string(op) + "'"};
}

void check_group(const Signature& s) {
  const Dims& shape = s.outputs[0].shape;
  check(broadcast_shapes(broadcast_inputs(s), shape) == shape,
        "inputs that broadcast to the outputs");
  for (const Layout& output : s.outputs) check(output.shape == shape, "outputs of one shape");

  const Dims& operands = s.dims("operands");
  const Dims& results = s.dims("results");
  const int64_t steps = std::ssize(std::get<std::vector<double>>(s.attribute("parameters")));
  auto names = std::string_view(s.text("steps")) | std::views::split(',');
  check(std::ranges::distance(names) == steps && std::ssize(operands) == steps * kMaxOperands,
        "a name, a parameter and three operands for each step");
  int64_t value_count = std::ssize(s.inputs);
  const auto is_defined = [&](int64_t value) { return value >= 0 && value < value_count; };
  auto first = operands.begin();
  for (const auto& name : names) {
    const int64_t arity = checked_step_arity({name.begin(), name.end()});
    check(std::all_of(first, first + arity, is_defined), "steps that read only earlier values");
    first += kMaxOperands;
    ++value_count;
  }
  check(results.size() == s.outputs.size() && std::ranges::all_of(results, is_defined),
        "'results' to name one of the group's values for each output");
}

void add_kernels(Registry& registry) {
  const auto add = [&](const std::string& op, KernelFactory prepare, ShapeCheck check) {
    registry.add(op, std::move(prepare), check);
    registry.slice_writers.insert(op);
    registry.slice_readers.insert(op);
  };
  for (const std::string_view op : elementwise_ops())
    add(std::string(op), prepare_op, check_pointwise);
  add("elementwise_group", prepare_group, check_group);
}

const KernelRegistration registration(kIsa, add_kernels);

}  // namespace
}  // namespace tenon::TENON_ISA
