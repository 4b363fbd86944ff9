#pragma once

#include <mutex>

#include "kernel/registry.h"

namespace tenon {

// The approximate memory of a prepared kernel's tables, in addition to what the kernel reports.
constexpr int64_t kSelectionBytes = 4096;

// The kernel chosen for a signature. It comes from the first backend that does not decline.
class Selection {
 public:
  Selection(Signature signature, std::span<const Backend> backends);
  ~Selection();

  // Runs the kernel. Returns null, or the reason why the native kernel had to run instead on this
  // data. `scratch` is aligned memory for `kernel.scratch`. If it is null, the run allocates its
  // own.
  const char* run(std::span<const Operand> inputs, std::span<const Operand> outputs,
                  std::byte* scratch = nullptr) const;

  const Signature signature;
  // This is empty if every backend declined.
  Kernel kernel;
  Backend backend = Backend::native;
  // Each backend that declined, with its reason.
  std::vector<std::pair<Backend, std::string>> refusals;

 private:
  // The native kernel, which is prepared when the chosen kernel first sets a `fallback_reason`.
  mutable std::once_flag fallback_prepared_;
  mutable Kernel fallback_kernel_;
};

}  // namespace tenon
