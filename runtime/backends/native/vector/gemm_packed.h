// A GEMM for linear layers that packs the weight once. gemm_packed.cpp describes the algorithm.
#pragma once

#include "backends/native/vector/epilogue.h"
#include "kernel/activation.h"
#include "kernel/weight_cache.h"

namespace tenon::TENON_ISA {

// A linear layer in float or double, whose packed weight is kept in the weight cache. One packed
// copy serves any number of rows and of threads, and neither number changes a row's result.
template <class T>
class PackedGemm {
 public:
  // Whether packing is worthwhile for this signature, even if the weight changes at every run.
  static bool is_worthwhile(const Signature& s);
  static bool can_pack(const Layout& weight);

  // The output and any residual must be row-major, and any bias contiguous.
  explicit PackedGemm(const Signature& s);

  int64_t packed_bytes() const { return form_.bytes; }
  void pack_weight(const T* weight, T* to) const;
  // `buffer` is scratch memory for the packed weight, in case the cache does not keep it.
  void operator()(const KernelArgs& arguments, std::byte* buffer) const;

 private:
  // The offset in the packed weight of one panel of the depth block that starts at `k`.
  int64_t panel_offset(int64_t k, int64_t panel) const;
  void multiply(const GemmOperands<T>& operands, int64_t row, int64_t first_panel,
                int64_t end) const;

  int64_t rows_, columns_, depth_, panels_, depth_block_, row_block_;
  Layout x_, weight_;
  PackedFormat form_;
  ClampActivation<T> activation_;
  InPlaceActivation in_place_activation_;
  bool is_weight_packed_;
  int threads_;
};

extern template class PackedGemm<float>;
extern template class PackedGemm<double>;

}  // namespace tenon::TENON_ISA
