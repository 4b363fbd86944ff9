#include "kernel/selection.h"

namespace tenon {
namespace {

const char* launch(const Kernel& kernel, std::span<const Operand> inputs,
                   std::span<const Operand> outputs, std::byte* scratch = nullptr) {
  const Block own = !scratch && kernel.scratch.bytes() ? Block(kernel.scratch.bytes()) : Block();
  const Arguments arguments{inputs, outputs, scratch ? scratch : own.data()};
  kernel.run(arguments);
  return arguments.refusal;
}

}  // namespace

Selection::Selection(Signature asked, std::span<const Backend> backends)
    : signature(std::move(asked)) {
  for (const Backend candidate : backends) {
    backend = candidate;
    kernel = Registry::of(backend).prepare(signature);
    if (kernel) return;
    refusals.emplace_back(backend, kernel.note);
  }
}

Selection::~Selection() { note_freed(kSelectionBytes + kernel.footprint); }

const char* Selection::run(std::span<const Operand> inputs, std::span<const Operand> outputs,
                           std::byte* scratch) const {
  const char* refusal = launch(kernel, inputs, outputs, scratch);
  if (!refusal) return nullptr;
  std::call_once(careful_prepared_,
                 [&] { careful_ = Registry::of(Backend::native).prepare(signature); });
  if (!careful_ || launch(careful_, inputs, outputs)) throw Error(Error::Kind::internal, refusal);
  return refusal;
}

}  // namespace tenon
