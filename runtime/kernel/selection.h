#pragma once

#include <mutex>

#include "kernel/registry.h"

namespace tenon {

// Roughly what a kernel's tables weigh, beside its own footprint.
constexpr int64_t kSelectionBytes = 4096;

// The first kernel that the given backends offer for a signature, with each refusal on the way.
class Selection {
 public:
  Selection(Signature signature, std::span<const Backend> backends);
  ~Selection();

  // Returns null, or why the chosen kernel refused this data and the native one ran in its place.
  // `scratch` is aligned room for `kernel.scratch`. Without it, the run allocates its own.
  const char* run(std::span<const Operand> inputs, std::span<const Operand> outputs,
                  std::byte* scratch = nullptr) const;

  const Signature signature;
  // Empty if every backend declined.
  Kernel kernel;
  Backend backend = Backend::native;
  std::vector<std::pair<Backend, std::string>> refusals;

 private:
  mutable std::once_flag careful_prepared_;
  mutable Kernel careful_;
};

}  // namespace tenon
