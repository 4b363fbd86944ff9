// A GEMM for linear layers that packs the weight once. gemm_packed.cpp describes the algorithm.
#pragma once

#include "backends/native/packed_weight.h"
#include "backends/native/vector/gemm_tiles.h"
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

  // Packs a dense weight for a model, which then frees the original.
  static std::shared_ptr<Storage> pack_for_model(const Layout& layout, const T* weight,
                                                 int threads);

  int64_t scratch_bytes() const;
  void operator()(const KernelArgs& arguments, std::byte* scratch) const;

 private:
  // `Stored` is T, or uint16_t for the upper halves of floats.
  template <class Stored>
  void pack_weight(const T* weight, Stored* to) const;
  template <class Stored>
  void run(const GemmOperands<T>& operands, const Stored* weight, T* buffers) const;
  template <class Stored>
  void multiply(const GemmOperands<T>& operands, const Stored* weight, int64_t row,
                int64_t first_panel, int64_t end, T* buffer) const;

  int64_t rows_, columns_, depth_, panels_, depth_block_, row_block_;
  PackedWeightHeader header_;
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
