#pragma once

#include <memory>
#include <unordered_map>

#include "kernel/selection.h"

namespace tenon {

// Selects the kernels of one plan, and prepares only one kernel for equal signatures.
class KernelCache {
 public:
  explicit KernelCache(bool use_onednn) : use_onednn_(use_onednn) {}

  // Throws if every backend declines.
  std::shared_ptr<const Selection> select(Signature signature);

 private:
  bool use_onednn_;
  std::unordered_map<std::string, std::shared_ptr<const Selection>> selections_;
};

}  // namespace tenon
