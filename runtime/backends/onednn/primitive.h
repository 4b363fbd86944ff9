#pragma once

#include <memory>

#include "backends/onednn/offer.h"

namespace tenon::onednn {

using Descriptor = dnnl::memory::desc;

const dnnl::engine& engine();

// `layout` must be dense.
Descriptor describe(const Layout& layout);

// Leaves the order of the elements to the primitive.
Descriptor any_order(const Layout& layout);

// What every primitive descriptor must be made with.
dnnl::primitive_attr attributes(const dnnl::post_ops& post_ops = {});

// A oneDNN primitive that runs on bare addresses, from any number of threads at once.
class Primitive {
 public:
  // `roles` are the DNNL_ARG numbers of the addresses that a run is given; those that the primitive
  // has no use for are skipped. Adds to `kernel`'s scratch and footprint, and names it if it has no
  // name. Declines reference code. The thread count is that of the enclosing ThreadScope.
  // Within one run of the kernel, `workers` may each run it at once.
  Primitive(Kernel& kernel, const dnnl::primitive_desc_base& descriptor, std::vector<int> roles,
            int workers = 1);

  // Runs on the addresses (from, to).
  static Primitive reorder(Kernel& kernel, const Descriptor& from, const Descriptor& to);

  void operator()(const Arguments& arguments, std::initializer_list<const void*> addresses,
                  int worker = 0) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace tenon::onednn
