// The 8-bit GEMM of the quantised linear layers and convolutions:
//   sum[m][n] = the sum over k of (x[m][k] - x_zero[m]) * (weight[n][k] - weight_zero[n])
// The sums are exact on every instruction set. A call multiplies one block on one thread, and the
// caller divides the work. integer_gemm.cpp describes the method.
#pragma once

#include "backends/native/vector/integer_epilogue.h"

namespace tenon::TENON_ISA {

// A sum of this many products of two 9-bit differences fits int32.
constexpr int64_t kMaxIntegerDepth = 32'768;

// A block of rows of x. Each is contiguous, and they are `pitch` bytes apart.
struct IntegerRows {
  const uint8_t* data;
  int64_t count, pitch;
  // Whether the elements and the zero points are really int8.
  bool is_signed;
  PerIndex<uint8_t> zero_points;
};

struct IntegerWeight {
  // The result of `IntegerGemm::pack`.
  const std::byte* packed;
  // Whether the elements were int8, as the zero points then are.
  bool is_signed;
  PerIndex<uint8_t> zero_points;
};

class IntegerGemm {
 public:
  // Every range of columns must start at a multiple of this.
  static constexpr int64_t kPanelColumns = kIntegerPanelVectors * kLanes<int32_t>;

  IntegerGemm(int64_t columns, int64_t depth);

  // This is a multiple of the vector size, so the packed weights of groups may follow each other.
  int64_t packed_bytes() const;
  // Packs the columns [first, end) of a weight into their part of `packed`. The strides are those
  // of the axes n and k.
  void pack(const uint8_t* weight, int64_t column_stride, int64_t depth_stride, bool is_signed,
            std::byte* packed, int64_t first, int64_t end) const;

  // The size of equal blocks that cover `rows` rows, fill whole tiles, and fit the cache.
  int64_t block_rows(int64_t rows) const;
  int64_t workspace_bytes(int64_t block_rows) const;
  // The minimum number of panels, for a block of rows, that is worth a thread.
  int64_t grain(int64_t block_rows) const;

  // Computes the columns [first, end) for the rows `x`. `workspace` must be aligned for vectors.
  void multiply(const IntegerRows& x, const IntegerWeight& weight, int64_t first, int64_t end,
                const IntegerEpilogue& epilogue, std::byte* workspace) const;

 private:
  int64_t columns_, depth_;
};

}  // namespace tenon::TENON_ISA
