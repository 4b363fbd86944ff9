#include "backends/onednn/leak.h"

#include <set>

#include "backends/onednn/offer.h"

namespace tenon::onednn {
namespace {

constexpr size_t kMostKept = 512;

bool leaks(const dnnl::primitive_desc& descriptor) {
  return std::string_view(descriptor.impl_info_str()).find("brg") != std::string_view::npos;
}

// oneDNN shares equal code, so a shape that comes again costs nothing and keeps its kernel. The
// code of a post-op holds its own address, and is never equal.
bool admits(const dnnl::primitive_desc& descriptor) {
  static auto* mutex = new ForkSafeMutex;
  static auto* kept = new std::set<Dims>;
  Dims key = descriptor.get_strides();
  for (const Dims& part : {descriptor.src_desc().get_dims(), descriptor.diff_src_desc().get_dims(),
                           descriptor.weights_desc().get_dims(), descriptor.get_padding_l()}) {
    key.insert(key.end(), part.begin(), part.end());
  }
  const bool has_post_ops = descriptor.get_primitive_attr().get_post_ops().len() > 0;
  const std::lock_guard lock(*mutex);
  if (has_post_ops) key.push_back(std::ssize(*kept));
  if (kept->size() < kMostKept) kept->insert(key);
  return kept->contains(key);
}

}  // namespace

dnnl::primitive_desc without_leak(dnnl::primitive_desc descriptor) {
  if (!leaks(descriptor) || admits(descriptor)) return descriptor;
  while (leaks(descriptor)) {
    require(descriptor.next_impl(), "oneDNN would never free the code for yet another shape");
  }
  return descriptor;
}

}  // namespace tenon::onednn
