// The GEMM on 4-bit blocks for many float rows, which share the cost of unpacking the weight.
//
// Each panel is expanded to floats in the L1 cache, `kExpandedDepth` steps of depth at a time, and
// is multiplied with the micro-kernel of gemm_tiles.h. The rows of x are read in place.
#include "backends/native/vector/gemm_4bit.h"
#include "backends/native/vector/gemm_tiles.h"

namespace tenon::TENON_ISA {

void Gemm4Bit::expand(const Weight4Bit& weight, int64_t panel, int64_t first, int64_t end,
                      float* to) const {
  const auto* words = reinterpret_cast<const int32_t*>(weight.nibbles);
  words += (panel * blocks_ * block_size_ + first) / 8 * kPanelColumns;
  for (int64_t k = first; k < end; k += 8, words += kPanelColumns, to += 8 * kPanelColumns) {
    const int64_t block =
        (panel * blocks_ + (k >> std::countr_zero<uint64_t>(block_size_))) * kPanelColumns;
    for (int64_t j = 0; j < kPanelColumns; j += kFloatLanes) {
      const Vector<float> scale = load(weight.scales + block + j);
      const Vector<float> zero_point = weight.zero_points(block + j);
      const Quads word = load(words + j);
#pragma GCC unroll 8
      for (int i = 0; i < 8; ++i) {
        const auto nibble = __builtin_convertvector((word >> 4 * i) & 15, Vector<float>);
        store(to + i * kPanelColumns + j, (nibble - zero_point) * scale);
      }
    }
  }
}

void Gemm4Bit::multiply_expanded(const float* x, int64_t rows, const Weight4Bit& weight,
                                 int64_t first, int64_t end, const Output4Bit& output,
                                 float* workspace) const {
  GemmTile<float, Stride, FixedStride<1>, FixedStride<kPanelColumns>> tile{
      .right = workspace, .left_rows = {depth_}, .out_rows = {columns_}};
  for (int64_t k = 0; k < depth_; k += kExpandedDepth) {
    const bool is_last = k + kExpandedDepth >= depth_;
    const float* addend = k > 0 ? output.out : output.residual;
    tile.left = x + k;
    tile.depth = std::min(kExpandedDepth, depth_ - k);
    if (is_last) tile.activation = output.activation->clamp;
    for (int64_t panel = first; panel < end; ++panel) {
      const int64_t column = panel * kPanelColumns;
      expand(weight, panel, k, k + tile.depth, workspace);
      // A float is as large as eight nibbles.
      tile.prefetch = reinterpret_cast<const float*>(weight.nibbles) +
                      ((panel + 1) * blocks_ * block_size_ + k) / 8 * kPanelColumns;
      tile.prefetch_depth = {kPanelColumns / 8};
      tile.columns = std::min(kPanelColumns, columns_ - column);
      tile.bias = k == 0 ? output.bias + column : nullptr;
      tile.addend = addend ? addend + column : nullptr;
      tile.out = output.out + column;
      multiply_panel(tile, rows);
      if (is_last) output.activation->in_place(tile.out, rows, tile.columns, columns_);
    }
  }
}

}  // namespace tenon::TENON_ISA
