#pragma once

#include <algorithm>
#include <array>

#include "base/layout.h"

namespace tenon {

// Visits a shape in row-major order, following up to three operands through their strides.
class Walk {
 public:
  using Offsets = std::array<int64_t, 3>;
  struct Axis {
    int64_t size;
    Offsets strides;
  };

  // `axes` go from outermost to innermost. Those that every operand crosses evenly are merged.
  explicit Walk(const std::vector<Axis>& axes);

  int64_t size() const { return size_; }
  const Axis& inner() const { return axes_[0]; }

  // Calls `body(offsets, count)` for each run along the inner axis within [begin, end).
  template <class Body>
  void runs(int64_t begin, int64_t end, const Body& body) const {
    const Axis inner = axes_[0], middle = axes_[1];
    while (begin < end) {
      Place place = begin == 0 ? Place{} : locate(begin);
      for (; place.row < middle.size && begin < end; ++place.row, place.column = 0) {
        const int64_t count = std::min(inner.size - place.column, end - begin);
        body(place.offsets, count);
        begin += count;
        for (size_t i = 0; i < place.offsets.size(); ++i) {
          place.offsets[i] += middle.strides[i] - place.column * inner.strides[i];
        }
      }
    }
  }

 private:
  struct Place {
    Offsets offsets;
    int64_t row, column;
  };

  Place locate(int64_t position) const;

  // Innermost first, and at least two.
  std::vector<Axis> axes_;
  int64_t size_ = 1;
};

}  // namespace tenon
