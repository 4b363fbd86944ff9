#include "backends/native/tiling.h"

#include <algorithm>

namespace tenon {

std::vector<SharedAxis> shared_axes(std::span<const Layout> operands) {
  const Layout& leader = operands.front();
  std::vector<SharedAxis> axes;
  for (const int64_t index : leader.order()) {
    SharedAxis axis{leader.shape[index], {}};
    if (axis.size == 1) continue;
    for (const Layout& operand : operands) {
      const int64_t own = index - (leader.rank() - operand.rank());
      axis.strides.push_back(own < 0 || operand.shape[own] == 1 ? 0 : operand.strides[own]);
    }
    const auto continues = [&](int64_t inner, int64_t outer) { return inner * axis.size == outer; };
    if (!axes.empty() && std::equal(axis.strides.begin(), axis.strides.end(),
                                    axes.back().strides.begin(), continues)) {
      axis.size *= axes.back().size;
      axes.pop_back();
    }
    axes.push_back(std::move(axis));
  }
  if (axes.empty()) axes.push_back({1, Dims(operands.size(), 1)});
  return axes;
}

Tiling::Tiling(const std::vector<SharedAxis>& axes, const Dims& extents) {
  for (size_t index = axes.size(); index-- > 0;) {
    Cut cut{ceil_div(axes[index].size, extents[index]), uint64_t{1} << index, axes[index].strides};
    for (int64_t& step : cut.steps) step *= extents[index];
    count_ *= cut.count;
    if (cut.count == 1) {
      uncut_ |= cut.bit;
    } else {
      cuts_.push_back(std::move(cut));
    }
  }
}

}  // namespace tenon
