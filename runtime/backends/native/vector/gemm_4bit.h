// The GEMM of a linear layer whose weight is in 4-bit blocks. gemm_4bit.cpp describes the method.
#pragma once

#include "backends/native/vector/bytes.h"
#include "backends/native/vector/integer_epilogue.h"

namespace tenon::TENON_ISA {

// The packed parts of a weight.
struct Weight4Bit {
  bool has_block_zero_points() const { return byte_zero_points || float_zero_points; }
  // Returns the zero points that belong to the vector of scales at `offset`.
  Vector<float> zero_points(int64_t offset) const {
    if (byte_zero_points) {
      return __builtin_convertvector(load_bytes(byte_zero_points + offset), Vector<float>);
    }
    return float_zero_points ? load(float_zero_points + offset) : splat(zero_point);
  }

  const std::byte* nibbles;
  const float* scales;
  // The packed zero points of the blocks, in at most one of these dtypes.
  const uint8_t* byte_zero_points = nullptr;
  const float* float_zero_points = nullptr;
  // The zero point of every block, if there are no packed ones.
  float zero_point = 0;
};

// The pointers of out = activation(x * weight^T + bias + residual), for a block of rows. The
// residual may be null, and the activation includes its scale and shift.
struct Output4Bit {
  float* out;
  const float *bias, *residual;
  const LayerActivation* activation;
};

class Gemm4Bit {
 public:
  static constexpr int64_t kPanelColumns = 2 * kLanes<float>;

  // Whether a tensor is uint8 of shape (columns, blocks, block_size / 2), for a supported size.
  static bool has_valid_blocks(const Layout& weight);
  // Returns the bytes that `pack` writes for a weight, its scales or its zero points.
  static int64_t packed_bytes(const Layout& layout);
  // Packs one of those, which must be row-major.
  static void pack(const Layout& layout, const std::byte* from, std::byte* to, int threads);

  // `weight` is (columns, blocks, block_size / 2), and x is (rows, depth).
  Gemm4Bit(const Layout& weight, int64_t rows, int64_t depth, bool quantizes_input);

  // The size of equal blocks that cover the rows, fill whole tiles, and fit the cache.
  int64_t block_rows() const { return block_rows_; }
  int64_t workspace_bytes() const;
  const char* method() const;

  // Computes the panels [first, end) for a block of contiguous rows, on one thread.
  void multiply(const float* x, int64_t rows, const Weight4Bit& weight, int64_t first, int64_t end,
                const Output4Bit& output, std::byte* workspace) const;

 private:
  static constexpr int64_t kExpandedDepth = 256;

  void expand(const Weight4Bit& weight, int64_t panel, int64_t first, int64_t end, float* to) const;
  void multiply_expanded(const float* x, int64_t rows, const Weight4Bit& weight, int64_t first,
                         int64_t end, const Output4Bit& output, float* workspace) const;

  int64_t columns_, depth_, blocks_, block_size_;
  bool quantizes_input_, expands_weight_;
  // A group is a block, or 32 elements of a longer one.
  int64_t group_size_;
  int64_t row_bytes_, block_rows_;
};

}  // namespace tenon::TENON_ISA
