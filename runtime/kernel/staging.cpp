#include "kernel/staging.h"

#include "kernel/registry.h"

namespace tenon {
namespace {

// An operand's detour through scratch. `copy` is empty where none is needed.
struct Stage {
  Kernel copy;
  Scratch::Slot<std::byte> slot;
};

}  // namespace

Kernel copy_kernel(const Layout& from, const Layout& to, int threads) {
  return Registry::of(Backend::native).prepare({"copy", {from}, {to}, {}, threads});
}

Signature with_layouts(Signature signature, const std::function<Layout(const Layout&)>& change) {
  for (Layout& layout : signature.inputs) layout = change(layout);
  for (Layout& layout : signature.outputs) layout = change(layout);
  return signature;
}

Kernel staged(const Signature& signature, const Signature& wanted, const KernelFactory& factory) {
  Kernel kernel = factory(wanted);
  if (!kernel || (signature.inputs == wanted.inputs && signature.outputs == wanted.outputs)) {
    return kernel;
  }

  const size_t inputs = signature.inputs.size();
  std::vector<Stage> stages(inputs + signature.outputs.size());
  for (size_t i = 0; i < stages.size(); ++i) {
    const bool is_input = i < inputs;
    const Layout& from = is_input ? signature.inputs[i] : wanted.outputs[i - inputs];
    const Layout& to = is_input ? wanted.inputs[i] : signature.outputs[i - inputs];
    if (from == to) continue;
    stages[i] = {copy_kernel(from, to, signature.threads),
                 kernel.scratch.reserve((is_input ? to : from).extent().second)};
  }

  const auto table = kernel.scratch.reserve<Operand>(std::ssize(stages));
  kernel.run = [=, inner = std::move(kernel.run)](const Arguments& arguments) {
    const std::span operands(table(arguments), stages.size());
    for (size_t i = 0; i < stages.size(); ++i) {
      const Operand given = i < inputs ? arguments.inputs[i] : arguments.outputs[i - inputs];
      operands[i] = stages[i].copy ? Operand{stages[i].slot(arguments)} : given;
      if (stages[i].copy && i < inputs) run_on(stages[i].copy, given.data, operands[i].data);
    }
    const Arguments detour{operands.first(inputs), operands.subspan(inputs), arguments.scratch};
    inner(detour);
    if ((arguments.refusal = detour.refusal)) return;
    for (size_t i = inputs; i < stages.size(); ++i) {
      if (stages[i].copy) run_on(stages[i].copy, operands[i].data, arguments.output(i - inputs));
    }
  };
  return kernel;
}

}  // namespace tenon
