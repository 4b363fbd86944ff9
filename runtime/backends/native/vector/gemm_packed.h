#pragma once

#include "backends/native/vector/epilogue.h"
#include "kernel/weight_cache.h"

namespace tenon::TENON_ISA {

// Applies an activation that is no clamp, in place, to rows that lie `pitch` apart.
template <class T>
using Curve = void (*)(T* values, int64_t rows, int64_t columns, int64_t pitch);

// Null unless the signature has such an activation.
template <class T>
Curve<T> curve_of(const Signature& s);

// A linear layer in float or double, whose weight is packed through the weight cache. One packed
// copy serves every number of rows and of threads, and neither changes a row's result.
template <class T>
class PackedGemm {
 public:
  // Whether packing pays, even for a weight that changes at each run.
  static bool suits(const Signature& s);

  // The output and any residual are row-major, and any bias is dense.
  explicit PackedGemm(const Signature& s);

  int64_t packed_bytes() const { return form_.bytes; }
  // `spare` is room for a packed weight that the cache does not keep.
  void operator()(const Arguments& arguments, std::byte* spare) const;

 private:
  // Blocks of the depth follow each other, and each holds all panels.
  int64_t panel_offset(int64_t k, int64_t panel) const;
  void pack_weight(const T* weight, T* to) const;
  void multiply(const Factors<T>& factors, int64_t row, int64_t first_panel, int64_t end) const;

  int64_t rows_, columns_, depth_, panels_, depth_block_, row_block_;
  Layout x_, weight_;
  PackedForm form_;
  Activation<T> activation_;
  Curve<T> curve_;
  int threads_;
};

extern template class PackedGemm<float>;
extern template class PackedGemm<double>;

}  // namespace tenon::TENON_ISA
