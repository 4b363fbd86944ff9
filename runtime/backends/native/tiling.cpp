#include "backends/native/tiling.h"

#include <algorithm>

namespace tenon {

std::vector<SharedAxis> shared_axes(std::span<const Layout> operands) {
  const Layout& first = operands.front();
  std::vector<SharedAxis> axes;
  for (const int64_t index : first.order()) {
    SharedAxis axis{first.shape[index], {}};
    if (axis.size == 1) continue;
    for (const Layout& operand : operands) {
      const int64_t operand_axis = index - (first.rank() - operand.rank());
      axis.strides.push_back(
          operand_axis < 0 || operand.shape[operand_axis] == 1 ? 0 : operand.strides[operand_axis]);
    }
    const auto can_merge = [&](int64_t inner, int64_t outer) { return inner * axis.size == outer; };
    if (!axes.empty() && std::equal(axis.strides.begin(), axis.strides.end(),
                                    axes.back().strides.begin(), can_merge)) {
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
    SplitAxis split{ceil_div(axes[index].size, extents[index]), uint64_t{1} << index,
                    axes[index].strides};
    for (int64_t& step : split.steps) step *= extents[index];
    count_ *= split.count;
    if (split.count == 1) {
      unsplit_mask_ |= split.bit;
    } else {
      split_axes_.push_back(std::move(split));
    }
  }
}

}  // namespace tenon
