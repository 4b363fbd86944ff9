#include "kernel/rule.h"

#include "kernel/registry.h"

namespace tenon {
namespace {

auto& rules() {
  static std::vector<Rule> all;
  return all;
}

}  // namespace

void declare(const Rule& rule) { rules().push_back(rule); }

std::vector<Rule> declared_rules() {
  // The first use of the registry runs every file's `add`.
  Registry::of(Backend::native);
  return rules();
}

}  // namespace tenon
