#include "kernel/staging.h"

#include "kernel/registry.h"

namespace tenon {
namespace {

// How one operand is copied through scratch. `copy` is empty if the operand is used in place.
struct StagedOperand {
  Kernel copy;
  Scratch::Slot<std::byte> slot;
};

}  // namespace

Kernel make_copy_kernel(const Layout& from, const Layout& to, int threads) {
  return Registry::of(Backend::native).prepare({"copy", {from}, {to}, {}, threads});
}

Signature with_layouts(Signature signature, const std::function<Layout(const Layout&)>& change) {
  for (Layout& layout : signature.inputs) layout = change(layout);
  for (Layout& layout : signature.outputs) layout = change(layout);
  return signature;
}

Kernel with_staging(const Signature& signature, const Signature& wanted,
                    const KernelFactory& factory) {
  Kernel kernel = factory(wanted);
  if (!kernel || (signature.inputs == wanted.inputs && signature.outputs == wanted.outputs)) {
    return kernel;
  }

  const size_t inputs = signature.inputs.size();
  std::vector<StagedOperand> stages(inputs + signature.outputs.size());
  for (size_t i = 0; i < stages.size(); ++i) {
    const bool is_input = i < inputs;
    const Layout& from = is_input ? signature.inputs[i] : wanted.outputs[i - inputs];
    const Layout& to = is_input ? wanted.inputs[i] : signature.outputs[i - inputs];
    if (from == to) continue;
    stages[i] = {make_copy_kernel(from, to, signature.threads),
                 kernel.scratch.reserve((is_input ? to : from).extent().second)};
  }

  const auto operand_table = kernel.scratch.reserve<Operand>(std::ssize(stages));
  kernel.run = [=, inner = std::move(kernel.run)](const KernelArgs& arguments) {
    const std::span operands(operand_table(arguments), stages.size());
    for (size_t i = 0; i < stages.size(); ++i) {
      const Operand original = i < inputs ? arguments.inputs[i] : arguments.outputs[i - inputs];
      operands[i] = stages[i].copy ? Operand{stages[i].slot(arguments)} : original;
      if (stages[i].copy && i < inputs)
        run_unary_kernel(stages[i].copy, original.data, operands[i].data);
    }
    const KernelArgs inner_arguments{operands.first(inputs), operands.subspan(inputs),
                                     arguments.scratch};
    inner(inner_arguments);
    arguments.fallback_reason = inner_arguments.fallback_reason;
    if (arguments.fallback_reason) return;
    for (size_t i = inputs; i < stages.size(); ++i) {
      if (stages[i].copy)
        run_unary_kernel(stages[i].copy, operands[i].data, arguments.output(i - inputs));
    }
  };
  return kernel;
}

}  // namespace tenon
