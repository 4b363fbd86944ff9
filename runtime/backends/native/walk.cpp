#include "backends/native/walk.h"

namespace tenon {

Walk::Walk(const std::vector<Axis>& axes) {
  const auto continues = [](const Axis& outer, const Axis& inner) {
    return std::equal(outer.strides.begin(), outer.strides.end(), inner.strides.begin(),
                      [&](int64_t far, int64_t near) { return far == near * inner.size; });
  };
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    if (axis->size == 1) continue;
    size_ *= axis->size;
    if (!axes_.empty() && continues(*axis, axes_.back())) {
      axes_.back().size *= axis->size;
    } else {
      axes_.push_back(*axis);
    }
  }
  while (axes_.size() < 2) axes_.push_back({1, {}});
}

Walk::Place Walk::locate(int64_t position) const {
  Place place{{}, position / axes_[0].size % axes_[1].size, position % axes_[0].size};
  for (const Axis& axis : axes_) {
    const int64_t index = position % axis.size;
    position /= axis.size;
    for (size_t i = 0; i < place.offsets.size(); ++i) place.offsets[i] += index * axis.strides[i];
  }
  return place;
}

}  // namespace tenon
