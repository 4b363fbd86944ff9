#pragma once

#include <memory>
#include <unordered_map>

#include "kernel/selection.h"

namespace tenon {

// Selects kernels, and prepares only one for equal signatures.
class Selector {
 public:
  explicit Selector(bool use_onednn) : use_onednn_(use_onednn) {}

  // Throws if every backend declines.
  std::shared_ptr<const Selection> operator()(Signature signature);

  // Roughly the memory of all that it has prepared.
  int64_t footprint() const { return footprint_; }

 private:
  bool use_onednn_;
  std::unordered_map<std::string, std::shared_ptr<const Selection>> selections_;
  int64_t footprint_ = 0;
};

}  // namespace tenon
