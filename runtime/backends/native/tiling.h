// The iteration space that the operands of an elementwise op or a copy share, and its division into
// tiles.
#pragma once

#include <span>
#include <vector>

#include "base/layout.h"

namespace tenon {

struct SharedAxis {
  int64_t size;
  // The stride of each operand along this axis, in elements.
  Dims strides;
};

// The axes of the first operand, from outermost in its memory to innermost. The other operands are
// broadcast to it. Adjacent axes that are contiguous in every operand are merged. The result has at
// least one axis.
std::vector<SharedAxis> shared_axes(std::span<const Layout> operands);

// Divides shared axes into tiles of the given extents, which are numbered in row-major order.
class Tiling {
 public:
  Tiling(const std::vector<SharedAxis>& axes, const Dims& extents);

  int64_t count() const { return count_; }

  // Writes the offset of the tile's first element in each operand. Returns a mask with a bit set
  // for each axis along which this is the last tile.
  uint64_t locate(int64_t tile, std::span<int64_t> offsets) const {
    uint64_t last_mask = unsplit_mask_;
    for (int64_t& offset : offsets) offset = 0;
    for (const SplitAxis& split : split_axes_) {
      const int64_t position = tile % split.count;
      tile /= split.count;
      if (position == split.count - 1) last_mask |= split.bit;
      for (size_t i = 0; i < offsets.size(); ++i) offsets[i] += position * split.steps[i];
    }
    return last_mask;
  }

 private:
  // An axis that has more than one tile.
  struct SplitAxis {
    int64_t count;
    uint64_t bit;
    Dims steps;
  };

  std::vector<SplitAxis> split_axes_;
  // A bit for each axis that has a single tile.
  uint64_t unsplit_mask_ = 0;
  int64_t count_ = 1;
};

// The extent of the last tile along an axis.
constexpr int64_t last_extent(int64_t size, int64_t extent) { return (size - 1) % extent + 1; }

}  // namespace tenon
