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

Kernel with_staging(const Signature& signature, const Signature& required,
                    const KernelFactory& factory) {
  Kernel kernel = factory(required);
  if (!kernel || (signature.inputs == required.inputs && signature.outputs == required.outputs)) {
    return kernel;
  }

  const size_t input_count = signature.inputs.size();
  std::vector<StagedOperand> stages(input_count + signature.outputs.size());
  for (size_t i = 0; i < stages.size(); ++i) {
    const bool is_input = i < input_count;
    const Layout& from = is_input ? signature.inputs[i] : required.outputs[i - input_count];
    const Layout& to = is_input ? required.inputs[i] : signature.outputs[i - input_count];
    if (from == to) continue;
    stages[i] = {make_copy_kernel(from, to, signature.threads),
                 kernel.scratch.reserve((is_input ? to : from).extent().second)};
  }

  const auto operand_table = kernel.scratch.reserve<Operand>(std::ssize(stages));
  kernel.run = [=, inner = std::move(kernel.run)](const KernelArgs& arguments) {
    const std::span operands(operand_table(arguments), stages.size());
    for (size_t i = 0; i < stages.size(); ++i) {
      const Operand original =
          i < input_count ? arguments.inputs[i] : arguments.outputs[i - input_count];
      operands[i] = stages[i].copy ? Operand{stages[i].slot(arguments)} : original;
      if (stages[i].copy && i < input_count)
        run_unary_kernel(stages[i].copy, original.data, operands[i].data);
    }
    const KernelArgs inner_arguments{operands.first(input_count), operands.subspan(input_count),
                                     arguments.scratch};
    inner(inner_arguments);
    arguments.fallback_reason = inner_arguments.fallback_reason;
    if (arguments.fallback_reason) return;
    for (size_t i = input_count; i < stages.size(); ++i) {
      if (stages[i].copy)
        run_unary_kernel(stages[i].copy, operands[i].data, arguments.output(i - input_count));
    }
  };
  return kernel;
}

}  // namespace tenon
