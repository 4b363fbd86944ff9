// The iteration space that several operands share, and its division into tiles.
#pragma once

#include <span>
#include <vector>

#include "base/layout.h"

namespace tenon {

struct SharedAxis {
  int64_t size;
  // In elements, one for each operand.
  Dims strides;
};

// The axes of the first operand, to which the others broadcast, from outermost in its memory to
// innermost. Axes that every operand can walk as one are merged. There is always at least one.
std::vector<SharedAxis> shared_axes(std::span<const Layout> operands);

// Cuts shared axes into boxes of the given extents, numbered in row-major order.
class Tiling {
 public:
  Tiling(const std::vector<SharedAxis>& axes, const Dims& extents);

  int64_t count() const { return count_; }

  // Finds the tile's first element in each operand. Returns a bit for each axis along which the
  // tile is the last.
  uint64_t locate(int64_t tile, std::span<int64_t> offsets) const {
    uint64_t last = uncut_;
    for (int64_t& offset : offsets) offset = 0;
    for (const Cut& cut : cuts_) {
      const int64_t position = tile % cut.count;
      tile /= cut.count;
      if (position == cut.count - 1) last |= cut.bit;
      for (size_t i = 0; i < offsets.size(); ++i) offsets[i] += position * cut.steps[i];
    }
    return last;
  }

 private:
  struct Cut {
    int64_t count;
    uint64_t bit;
    Dims steps;
  };

  std::vector<Cut> cuts_;
  uint64_t uncut_ = 0;
  int64_t count_ = 1;
};

// The extent of the last tile along an axis.
constexpr int64_t last_extent(int64_t size, int64_t extent) { return (size - 1) % extent + 1; }

}  // namespace tenon
