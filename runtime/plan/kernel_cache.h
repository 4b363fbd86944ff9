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

  // The approximate memory that the prepared kernels hold, in bytes.
  int64_t memory_bytes() const { return footprint_; }

 private:
  bool use_onednn_;
  std::unordered_map<std::string, std::shared_ptr<const Selection>> selections_;
  int64_t footprint_ = 0;
};

}  // namespace tenon
