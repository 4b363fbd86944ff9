// A matrix product whose rows, columns, depth and batch are each a nest of strided loops. That one
// form describes any strides, broadcast batches and the patches of a convolution.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace tenon {

enum Side { kLeft, kRight, kOut };

struct Loop {
  int64_t size;
  // Indexed by Side.
  std::array<int64_t, 3> strides;
};

// Loops, outermost first, that are counted through by one index.
class LoopNest {
 public:
  LoopNest(const std::vector<Loop>& loops);
  LoopNest(std::initializer_list<Loop> loops = {}) : LoopNest(std::vector<Loop>(loops)) {}

  int64_t size() const { return size_; }
  const Loop& innermost() const { return loops_.back(); }
  bool is_contiguous(Side side) const {
    return loops_.size() == 1 && innermost().strides[side] == 1;
  }

  int64_t offset(Side side, int64_t index) const {
    int64_t total = 0;
    for (size_t level = loops_.size() - 1; level > 0; --level) {
      total += index % loops_[level].size * loops_[level].strides[side];
      index /= loops_[level].size;
    }
    return total + index * loops_[0].strides[side];
  }
  void list_offsets(Side side, int64_t first, int64_t count, int64_t* offsets) const;

 private:
  std::vector<Loop> loops_;
  int64_t size_ = 1;
};

// out[batch, row, column] = the sum over depth of left[batch, row, depth] * right[batch, depth,
// column]. Only the depth may be empty.
struct Contraction {
  LoopNest batch, rows, columns, depth;
};

}  // namespace tenon
