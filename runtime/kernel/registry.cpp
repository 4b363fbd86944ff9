#include "kernel/registry.h"

#include <array>

#include "kernel/fallback.h"

namespace tenon {
namespace {

auto& registrations() {
  static std::vector<std::pair<Backend, void (*)(Registry&)>> all;
  return all;
}

}  // namespace

std::string_view name_of(Backend backend) {
  return backend == Backend::onednn ? "onednn" : "native";
}

KernelRegistration::KernelRegistration(Backend backend, void (*add)(Registry&)) {
  registrations().emplace_back(backend, add);
}

KernelRegistration::KernelRegistration(Isa isa, void (*add)(Registry&)) {
  if (isa == instruction_set()) registrations().emplace_back(Backend::native, add);
}

const Registry& Registry::of(Backend backend) {
  static const auto* registries = [] {
    auto* all = new std::array<Registry, 2>;
    for (const auto& [owner, add] : registrations()) add((*all)[static_cast<int>(owner)]);
    return all;
  }();
  return (*registries)[static_cast<int>(backend)];
}

void Registry::add(std::string op, KernelFactory factory, ShapeCheck check) {
  if (check) checks_.emplace(op, check);
  factories_.emplace(std::move(op), std::move(factory));
}

ShapeCheck Registry::find_check(std::string_view op) const {
  const auto found = checks_.find(op);
  return found == checks_.end() ? nullptr : found->second;
}

Kernel Registry::prepare(const Signature& signature) const {
  const auto found = factories_.find(signature.op);
  if (found != factories_.end()) return found->second(signature);
  const auto fallback = this == &of(Backend::native) ? native_fallback.load() : nullptr;
  return fallback ? fallback(signature) : decline("no kernel for this op");
}

std::vector<std::string> Registry::ops() const {
  std::vector<std::string> names;
  for (const auto& [name, factory] : factories_) names.push_back(name);
  return names;
}

}  // namespace tenon
