// Turns elementwise ops, and groups of them, into programs.
#include <algorithm>

#include "backends/native/tiling.h"
#include "backends/native/vector/elementwise_program.h"
#include "backends/native/vector/simd.h"
#include "kernel/registry.h"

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

// Looks through an integer divisor before anything is written.
Kernel with_divisor_check(Kernel kernel, const Layout& divisor) {
  kernel.run = [divide = std::move(kernel.run), axes = shared_axes({&divisor, 1}),
                item = item_size(divisor.dtype)](const Arguments& a) {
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

template <class T>
T parameter_of(const Signature& s) {
  if (s.op == "add" || s.op == "sub") return s.number<T>("alpha");
  if (s.op.starts_with("relu6")) return s.number<T>("threshold");
  return s.op == "gelu" && s.text("approximate") == "tanh";
}

Kernel prepare_op(const Signature& s) {
  const DType dtype = s.inputs.back().dtype;
  // The float loops take bools as 0 and 1, and need half the room of the integer ones.
  const bool is_logical =
      dtype == DType::b8 && s.op.starts_with("bitwise") && !s.op.ends_with("shift");
  const DType type = is_logical ? DType::f32 : widened(dtype);
  Program::Step step{
      ElementwiseLoop::find(s.op, type, parameter_of<double>(s), parameter_of<int64_t>(s))};
  for (int i = 0; i < step.loop.arity; ++i) step.operands[i] = i;

  const Kernel kernel = program_kernel(s, {type, {step}, {std::ssize(s.inputs)}});
  const bool divides = s.op == "floor_divide" || s.op == "remainder" || s.op == "fmod";
  return divides && type == DType::i64 ? with_divisor_check(kernel, s.inputs[1]) : kernel;
}

Kernel prepare_group(const Signature& s) {
  const auto has_double = [](const std::vector<Layout>& layouts) {
    return std::any_of(layouts.begin(), layouts.end(),
                       [](const Layout& layout) { return layout.dtype == DType::f64; });
  };
  Program program{has_double(s.inputs) || has_double(s.outputs) ? DType::f64 : DType::f32};
  const auto& parameters = std::get<std::vector<double>>(s.attribute("parameters"));
  const int64_t inputs = std::ssize(s.inputs);

  std::string_view names = s.text("steps");
  for (size_t i = 0; i < parameters.size(); ++i) {
    const std::string_view name = names.substr(0, names.find(','));
    names.remove_prefix(std::min(name.size() + 1, names.size()));
    Program::Step step{ElementwiseLoop::find(name, program.type, parameters[i], 0)};
    std::copy_n(&s.dims("operands")[i * kMostOperands], step.loop.arity, step.operands.begin());
    program.steps.push_back(step);
  }

  for (int64_t value : s.dims("results")) {
    if (value < inputs || std::count(program.results.begin(), program.results.end(), value)) {
      program.steps.push_back({ElementwiseLoop::find("identity", program.type, 0, 0), {value}});
      value = inputs + std::ssize(program.steps) - 1;
    }
    program.results.push_back(value);
  }
  return program_kernel(s, program);
}

void add_kernels(Registry& registry) {
  for (const Rule& rule : elementwise_ops()) {
    registry.add(std::string(rule.ops), prepare_op);
    declare(rule);
  }
  registry.add("elementwise_group", prepare_group);
}

const KernelFile file(kIsa, add_kernels);

}  // namespace
}  // namespace tenon::TENON_ISA
