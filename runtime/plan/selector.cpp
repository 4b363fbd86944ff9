#include "plan/selector.h"

namespace tenon {
namespace {

// Roughly what a kernel's tables weigh.
constexpr int64_t kSelectionBytes = 4096;

template <class T>
void append(std::string& key, const T& value) {
  if constexpr (std::ranges::range<T>) {
    append(key, value.size());
    for (const auto& item : value) append(key, item);
  } else if constexpr (std::is_same_v<T, Layout>) {
    append_key(key, value);
  } else {
    key.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
}

std::string key_of(const Signature& s) {
  std::string key;
  append(key, s.op);
  append(key, s.inputs);
  append(key, s.outputs);
  append(key, s.in_place);
  for (const auto& [name, attribute] : s.attributes) {
    append(key, name);
    append(key, attribute.index());
    std::visit([&](const auto& value) { append(key, value); }, attribute);
  }
  return key;
}

}  // namespace

void append_key(std::string& key, const Layout& layout) {
  append(key, layout.dtype);
  append(key, layout.shape);
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if (layout.shape[axis] > 1) append(key, layout.strides[axis]);
  }
}

void append_key(std::string& key, int64_t number) { append(key, number); }

std::shared_ptr<const Selection> Selector::operator()(Signature signature) {
  std::string key = key_of(signature);
  if (const auto found = selections_.find(key); found != selections_.end()) return found->second;

  static constexpr Backend kBackends[]{Backend::onednn, Backend::native};
  const auto selection = std::make_shared<const Selection>(
      std::move(signature), std::span(kBackends).subspan(use_onednn_ ? 0 : 1));
  if (!selection->kernel) {
    throw Error(Error::Kind::argument, selection->signature.op + ": no backend runs this: " +
                                           selection->refusals.back().second +
                                           ". Change the model or its inputs.");
  }
  footprint_ += kSelectionBytes + selection->kernel.footprint + 2 * std::ssize(key);
  return selections_[std::move(key)] = selection;
}

}  // namespace tenon
