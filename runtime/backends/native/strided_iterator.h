#pragma once

#include <algorithm>
#include <array>

#include "base/layout.h"

namespace tenon {

// Iterates over a shape in row-major order, and tracks the offsets of up to three strided operands.
class StridedIterator {
 public:
  using Offsets = std::array<int64_t, 3>;
  struct Axis {
    int64_t size;
    Offsets strides;
  };

  // `axes` go from outermost to innermost. Adjacent axes that are contiguous in every operand are
  // merged.
  explicit StridedIterator(const std::vector<Axis>& axes);

  int64_t size() const { return size_; }
  const Axis& inner() const { return axes_[0]; }

  // Visits the flat indices [begin, end). Calls `body(offsets, count)` for each run of `count`
  // elements along the innermost axis.
  template <class Body>
  void for_each_run(int64_t begin, int64_t end, const Body& body) const {
    const Axis inner = axes_[0], middle = axes_[1];
    while (begin < end) {
      Cursor cursor = begin == 0 ? Cursor{} : locate(begin);
      for (; cursor.row < middle.size && begin < end; ++cursor.row, cursor.column = 0) {
        const int64_t count = std::min(inner.size - cursor.column, end - begin);
        body(cursor.offsets, count);
        begin += count;
        for (size_t i = 0; i < cursor.offsets.size(); ++i) {
          cursor.offsets[i] += middle.strides[i] - cursor.column * inner.strides[i];
        }
      }
    }
  }

 private:
  struct Cursor {
    Offsets offsets;
    int64_t row, column;
  };

  Cursor locate(int64_t position) const;

  // The merged axes, innermost first. There are always at least two.
  std::vector<Axis> axes_;
  int64_t size_ = 1;
};

}  // namespace tenon
