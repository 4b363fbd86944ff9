#include "backends/native/strided_iterator.h"

namespace tenon {

StridedIterator::StridedIterator(const std::vector<Axis>& axes) {
  const auto can_merge = [](const Axis& outer, const Axis& inner) {
    return std::equal(outer.strides.begin(), outer.strides.end(), inner.strides.begin(),
                      [&](int64_t outer_stride, int64_t inner_stride) {
                        return outer_stride == inner_stride * inner.size;
                      });
  };
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    if (axis->size == 1) continue;
    size_ *= axis->size;
    if (!axes_.empty() && can_merge(*axis, axes_.back())) {
      axes_.back().size *= axis->size;
    } else {
      axes_.push_back(*axis);
    }
  }
  while (axes_.size() < 2) axes_.push_back({1, {}});
}

StridedIterator::Cursor StridedIterator::locate(int64_t position) const {
  Cursor cursor{{}, position / axes_[0].size % axes_[1].size, position % axes_[0].size};
  for (const Axis& axis : axes_) {
    const int64_t index = position % axis.size;
    position /= axis.size;
    for (size_t i = 0; i < cursor.offsets.size(); ++i) cursor.offsets[i] += index * axis.strides[i];
  }
  return cursor;
}

}  // namespace tenon
