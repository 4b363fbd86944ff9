// Describes a batched GEMM whose batch, rows, columns and depth (the inner dimension, K) are each a
// nest of strided loops. This one form covers arbitrary strides, broadcast batches, and the patches
// of a convolution, which therefore need no im2col copy.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace tenon {

// The three matrices of out = left * right.
enum GemmOperand { kLeft, kRight, kOut };

struct GemmLoop {
  int64_t size;
  // The stride of each matrix along this loop, in elements, indexed by `GemmOperand`.
  std::array<int64_t, 3> strides;
};

// Nested loops, outermost first, that one flat index counts through. Adjacent loops that are
// contiguous in all three matrices are merged.
class LoopNest {
 public:
  LoopNest(const std::vector<GemmLoop>& loops);
  LoopNest(std::initializer_list<GemmLoop> loops = {}) : LoopNest(std::vector<GemmLoop>(loops)) {}

  int64_t size() const { return size_; }
  const GemmLoop& innermost() const { return loops_.back(); }
  bool is_contiguous(GemmOperand operand) const {
    return loops_.size() == 1 && innermost().strides[operand] == 1;
  }

  // The offset in one matrix of the element at the flat `index`.
  int64_t offset(GemmOperand operand, int64_t index) const {
    int64_t total = 0;
    for (size_t level = loops_.size() - 1; level > 0; --level) {
      total += index % loops_[level].size * loops_[level].strides[operand];
      index /= loops_[level].size;
    }
    return total + index * loops_[0].strides[operand];
  }
  // Writes the offsets of `count` consecutive indices, starting at `first`.
  void list_offsets(GemmOperand operand, int64_t first, int64_t count, int64_t* offsets) const;

 private:
  std::vector<GemmLoop> loops_;
  int64_t size_ = 1;
};

// out[b, i, j] = the sum over k of left[b, i, k] * right[b, k, j], where b runs over `batch`, i
// over `rows`, j over `columns` and k over `depth`. Only `depth` may be empty.
struct Contraction {
  LoopNest batch, rows, columns, depth;
};

}  // namespace tenon
