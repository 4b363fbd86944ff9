// A thin wrapper around oneDNN's primitives, and the descriptors that are needed to create them.
#pragma once

#include <memory>

#include "backends/onednn/offer.h"

namespace tenon::onednn {

using MemoryDesc = dnnl::memory::desc;

// The process's one CPU engine.
const dnnl::engine& engine();

// Converts a dense layout to oneDNN's descriptor.
MemoryDesc to_memory_desc(const Layout& layout);

// A descriptor with the shape and dtype of `layout`, whose memory format the primitive chooses.
MemoryDesc any_format_desc(const Layout& layout);

// The attributes with which every primitive descriptor must be created.
dnnl::primitive_attr make_attributes(const dnnl::post_ops& post_ops = {});

// A oneDNN primitive that runs on raw pointers. Any number of threads may run it at once.
class Primitive {
 public:
  // Creates the primitive for the thread count of the enclosing `OmpThreadScope`, and declines if
  // oneDNN has only a reference implementation.
  //
  // `arg_ids` gives the DNNL_ARG number of each pointer that a run receives. Arguments that the
  // primitive does not use are skipped. Up to `workers` threads may run the primitive at once
  // within one run of `kernel`. The primitive adds its scratchpad and the size of its code to
  // `kernel`, and gives `kernel` its name unless it already has one.
  Primitive(Kernel& kernel, const dnnl::primitive_desc_base& descriptor, std::vector<int> arg_ids,
            int workers = 1);

  // Creates a primitive that converts between memory formats. It runs on the pointers (from, to).
  static Primitive reorder(Kernel& kernel, const MemoryDesc& from, const MemoryDesc& to);

  void operator()(const KernelArgs& arguments, std::initializer_list<const void*> pointers,
                  int worker = 0) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace tenon::onednn
