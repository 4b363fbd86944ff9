#include "backends/onednn/jit_leak.h"

#include <set>

#include "backends/onednn/offer.h"

namespace tenon::onednn {

bool fits_jit_leak_budget(const dnnl::primitive_desc& descriptor) {
  constexpr size_t kMaxLeakedKernels = 512;
  static auto* mutex = new ForkSafeMutex;
  static auto* leaked = new std::set<Dims>;

  const std::string_view name = descriptor.impl_info_str();
  if (name.find("brg") == std::string_view::npos) return true;

  // oneDNN shares identical code, so a repeated shape costs nothing and keeps its kernel.
  Dims key = descriptor.get_strides();
  for (const Dims& part : {descriptor.src_desc().get_dims(), descriptor.diff_src_desc().get_dims(),
                           descriptor.weights_desc().get_dims(), descriptor.get_padding_l()}) {
    key.insert(key.end(), part.begin(), part.end());
  }
  const bool has_post_ops = descriptor.get_primitive_attr().get_post_ops().len() > 0;
  const std::lock_guard lock(*mutex);
  // The code of a post-op embeds its own address, so it is never shared and needs a unique key.
  if (has_post_ops) key.push_back(std::ssize(*leaked));
  if (leaked->size() < kMaxLeakedKernels) leaked->insert(key);
  return leaked->contains(key);
}

}  // namespace tenon::onednn
