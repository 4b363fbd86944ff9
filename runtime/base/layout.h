// A tensor's dtype, shape and strides.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "base/dtype.h"

namespace tenon {

using Dims = std::vector<int64_t>;

// Describes where a tensor's elements are in memory. Strides count elements, and may be zero or
// negative. The stride of an axis of size 1 is ignored.
struct Layout {
  DType dtype;
  Dims shape;
  Dims strides;

  // `order` lists the axes from outermost in memory to innermost.
  static Layout dense(DType dtype, const Dims& shape, const Dims& order);
  static Layout row_major(DType dtype, const Dims& shape);
  static Layout channels_last(DType dtype, const Dims& shape);

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t numel() const;
  int64_t bytes() const { return numel() * item_size(dtype); }
  // Returns the axes in order from outermost in memory to innermost.
  Dims order() const;
  // Whether the elements fill a range of memory without gaps, in some order of the axes.
  bool is_dense() const;
  // Returns the byte range [first, last) that the elements span, relative to the address of element
  // zero.
  std::pair<int64_t, int64_t> extent() const;

  // Two layouts are equal if they put every element at the same offset.
  bool operator==(const Layout& other) const;
};

int64_t product(const Dims& sizes);

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

}  // namespace tenon
