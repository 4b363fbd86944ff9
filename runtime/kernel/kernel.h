#pragma once

#include <functional>
#include <span>
#include <string>

#include "base/error.h"
#include "base/storage.h"
#include "base/threads.h"
#include "kernel/signature.h"

namespace tenon {

struct Operand {
  // The address of element zero.
  void* data;
  // Whose memory this is, for caches of packed weights. Null for a temporary.
  const Storage* storage = nullptr;
};

// The data of one run.
struct Arguments {
  std::span<const Operand> inputs;
  std::span<const Operand> outputs;
  std::byte* scratch = nullptr;
  // A kernel that cannot honour the op's meaning on this data, a NaN say, sets this to the reason.
  // It must have left the inputs intact: the next backend then runs the op.
  mutable const char* refusal = nullptr;

  template <class T = std::byte>
  const T* input(size_t index) const {
    return static_cast<const T*>(inputs[index].data);
  }
  template <class T = std::byte>
  T* output(size_t index = 0) const {
    return static_cast<T*>(outputs[index].data);
  }
};

// Lays out a kernel's temporaries while it is prepared, so that a run allocates nothing.
class Scratch {
 public:
  template <class T>
  struct Slot {
    int64_t offset = 0, stride = 0;

    T* operator()(const Arguments& arguments, int worker = 0) const {
      return reinterpret_cast<T*>(arguments.scratch + offset + worker * stride);
    }
  };

  // Room for `count` elements, aligned and not cleared, for each of `workers`.
  template <class T = std::byte>
  Slot<T> reserve(int64_t count, int workers = 1) {
    const Slot<T> slot{bytes_, round_up(count * int64_t{sizeof(T)}, kAlignment)};
    bytes_ += slot.stride * workers;
    return slot;
  }

  int64_t bytes() const { return bytes_; }

 private:
  int64_t bytes_ = 0;
};

// A backend's answer to a signature: code to run, or the reason why it has none. A kernel is
// immutable, and many threads may run it at once.
struct Kernel {
  std::function<void(const Arguments&)> run;
  Scratch scratch;
  // The implementation's name for the profiler, or the reason for a refusal.
  std::string note;
  // Memory that the kernel itself holds, such as generated code.
  int64_t footprint = 0;

  explicit operator bool() const { return static_cast<bool>(run); }
};

inline Kernel decline(std::string reason) { return {.note = std::move(reason)}; }

using KernelFactory = std::function<Kernel(const Signature&)>;

}  // namespace tenon
