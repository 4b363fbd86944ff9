#include "plan/kernel_cache.h"

#include "plan/cache_key.h"

namespace tenon {
namespace {

std::string key_of(const Signature& s) {
  std::string key;
  append_key(key, s.op);
  append_key(key, s.inputs);
  append_key(key, s.outputs);
  append_key(key, s.in_place);
  append_key(key, s.has_packed_weight);
  append_key(key, s.last_dynamic_axis);
  append_key(key, s.attributes);
  return key;
}

}  // namespace

std::shared_ptr<const Selection> KernelCache::select(Signature signature) {
  std::string key = key_of(signature);
  if (const auto found = selections_.find(key); found != selections_.end()) return found->second;

  static constexpr Backend kBackends[]{Backend::onednn, Backend::native};
  const auto selection = std::make_shared<const Selection>(
      std::move(signature), std::span(kBackends).subspan(use_onednn_ ? 0 : 1));
  if (!selection->kernel) {
    throw Error(Error::Kind::argument, selection->signature.op + ": no backend can run it on " +
                                           tensors_text(selection->signature.inputs) + ": " +
                                           selection->refusals.back().second +
                                           ". Change the model or its inputs.");
  }
  return selections_[std::move(key)] = selection;
}

}  // namespace tenon
