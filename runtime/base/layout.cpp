#include "base/layout.h"

#include <algorithm>
#include <functional>
#include <numeric>

namespace tenon {
namespace {

Dims identity_order(size_t rank) {
  Dims result(rank);
  std::iota(result.begin(), result.end(), 0);
  return result;
}

}  // namespace

int64_t product(const Dims& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies<>());
}

Layout Layout::dense(DType dtype, const Dims& shape, const Dims& order) {
  Dims strides(shape.size());
  int64_t stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    strides[*axis] = stride;
    stride *= std::max<int64_t>(shape[*axis], 1);
  }
  return {dtype, shape, strides};
}

Layout Layout::row_major(DType dtype, const Dims& shape) {
  return dense(dtype, shape, identity_order(shape.size()));
}

Layout Layout::channels_last(DType dtype, const Dims& shape) {
  Dims order = identity_order(shape.size());
  if (order.size() > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return dense(dtype, shape, order);
}

int64_t Layout::numel() const { return product(shape); }

Dims Layout::order() const {
  Dims result = identity_order(shape.size());
  std::ranges::stable_sort(result, std::greater<>(), [&](int64_t axis) {
    return std::pair(std::abs(strides[axis]), shape[axis] > 1);
  });
  return result;
}

bool Layout::is_dense() const { return *this == dense(dtype, shape, order()); }

std::pair<int64_t, int64_t> Layout::extent() const {
  int64_t first = 0, last = 1;
  for (int axis = 0; axis < rank(); ++axis) {
    if (shape[axis] == 0) return {0, 0};
    (strides[axis] < 0 ? first : last) += (shape[axis] - 1) * strides[axis];
  }
  return {first * item_size(dtype), last * item_size(dtype)};
}

bool Layout::operator==(const Layout& other) const {
  if (dtype != other.dtype || shape != other.shape) return false;
  for (int axis = 0; axis < rank(); ++axis) {
    if (shape[axis] > 1 && strides[axis] != other.strides[axis]) return false;
  }
  return true;
}

}  // namespace tenon
