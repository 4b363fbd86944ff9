#include "kernel/selection.h"

namespace tenon {
namespace {

const char* launch(const Kernel& kernel, std::span<const Operand> inputs,
                   std::span<const Operand> outputs, std::byte* scratch = nullptr) {
  const bool needs_scratch = !scratch && kernel.scratch.bytes() > 0;
  const PooledBuffer own_scratch =
      needs_scratch ? PooledBuffer(kernel.scratch.bytes()) : PooledBuffer();
  const KernelArgs arguments{inputs, outputs, scratch ? scratch : own_scratch.data()};
  kernel.run(arguments);
  return arguments.fallback_reason;
}

}  // namespace

Selection::Selection(Signature requested, std::span<const Backend> backends)
    : signature(std::move(requested)) {
  for (const Backend candidate : backends) {
    backend = candidate;
    kernel = Registry::of(backend).prepare(signature);
    if (kernel) return;
    refusals.emplace_back(backend, kernel.note);
  }
}

Selection::~Selection() { note_freed(kSelectionBytes + kernel.memory_bytes); }

const char* Selection::run(std::span<const Operand> inputs, std::span<const Operand> outputs,
                           std::byte* scratch) const {
  const char* fallback_reason = launch(kernel, inputs, outputs, scratch);
  if (!fallback_reason) return nullptr;
  std::call_once(fallback_prepared_,
                 [&] { fallback_kernel_ = Registry::of(Backend::native).prepare(signature); });
  if (!fallback_kernel_ || launch(fallback_kernel_, inputs, outputs)) {
    throw Error(Error::Kind::internal, std::string("no backend can run it on this data: ") +
                                           fallback_reason +
                                           ". This is a bug in Tenon: report it.");
  }
  return fallback_reason;
}

}  // namespace tenon
