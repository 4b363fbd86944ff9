// Computes single output elements of the backend's ops in float64, straight from their definitions,
// each with a bound on the error that a correct float32 or bfloat16 kernel may have.
#pragma once

#include <cmath>
#include <vector>

#include "kernel/signature.h"

namespace tenon::onednn {

// A float32 or bfloat16 tensor, read as float64.
struct TensorView {
  const void* data;
  const Layout& layout;

  // Reads the element at `offset`, which is counted in elements.
  double operator[](int64_t offset) const {
    if (layout.dtype == DType::f32) return static_cast<const float*>(data)[offset];
    return static_cast<float>(static_cast<const BFloat16*>(data)[offset]);
  }
};

struct ExpectedElement {
  double value = 0;
  // Infinite where float32 could overflow on the way to `value`.
  double tolerance = 0;
  // Whether any data went into the value, so that a wrong kernel would show.
  bool has_data = false;
  // The maximum number of multiply-add terms in the value, padding included.
  int64_t term_count = 0;
  size_t output = 0;
  int64_t offset = 0;

  // NaNs and infinities have guards of their own, in special_values.h.
  bool is_comparable() const { return std::isfinite(value) && std::isfinite(tolerance); }
  bool is_informative() const { return has_data && is_comparable(); }
};

// A few dozen elements of the op's outputs: corners, edges, and points spread evenly along every
// axis. The choice depends on the signature alone.
std::vector<ExpectedElement> expected_elements(const Signature& signature,
                                               const std::vector<TensorView>& inputs);

}  // namespace tenon::onednn
