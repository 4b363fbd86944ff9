// The interface between the executor and a backend's kernels.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "base/error.h"
#include "base/storage.h"
#include "base/threads.h"
#include "kernel/signature.h"

namespace tenon {

class WeightOwner;

// The data of one input or output. Its layout is in the kernel's signature.
struct Operand {
  // The address of element zero.
  void* data;
  // The storage that owns this memory, by which packed weights are cached. It is null for a
  // temporary.
  const Storage* storage = nullptr;
  // The model that keeps the packed copies of this memory. It is null for an eager op.
  const WeightOwner* owner = nullptr;
};

// The operands and scratch memory for one run of a kernel.
struct KernelArgs {
  std::span<const Operand> inputs;
  std::span<const Operand> outputs;
  std::byte* scratch = nullptr;
  // A kernel that cannot give the reference's result on this data, for example because of a NaN,
  // sets this to the reason. It must have left its inputs intact, because the native kernel then
  // runs the op instead.
  mutable const char* fallback_reason = nullptr;

  template <class T = std::byte>
  const T* input(size_t index) const {
    return static_cast<const T*>(inputs[index].data);
  }
  template <class T = std::byte>
  T* output(size_t index = 0) const {
    return static_cast<T*>(outputs[index].data);
  }
};

// Lays out a kernel's temporary buffers while the kernel is prepared, so that a run allocates
// nothing.
class Scratch {
 public:
  // A reserved buffer. Calling it gives a worker's copy of the buffer in the current run.
  template <class T>
  struct Slot {
    int64_t offset = 0, stride = 0;

    T* operator()(const KernelArgs& arguments, int worker = 0) const {
      return reinterpret_cast<T*>(arguments.scratch + offset + worker * stride);
    }
  };

  // Reserves `count` aligned, uninitialized elements for each of `workers`.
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

// What a backend prepares for a signature: the code to run, or the reason why it declines. A kernel
// is immutable, and many threads may run it at once.
struct Kernel {
  std::function<void(const KernelArgs&)> run;
  Scratch scratch;
  // The implementation's name for the profiler, or the reason for declining.
  std::string note;
  // The bytes that the kernel itself holds, such as JIT-compiled code.
  int64_t memory_bytes = 0;

  explicit operator bool() const { return static_cast<bool>(run); }
};

inline Kernel decline(std::string reason) { return {.note = std::move(reason)}; }

using KernelFactory = std::function<Kernel(const Signature&)>;

}  // namespace tenon
