#include "backends/native/contraction.h"

#include <algorithm>

namespace tenon {
namespace {

bool can_merge(const GemmLoop& outer, const GemmLoop& inner) {
  return std::ranges::equal(outer.strides, inner.strides,
                            [&](int64_t a, int64_t b) { return a == b * inner.size; });
}

}  // namespace

LoopNest::LoopNest(const std::vector<GemmLoop>& loops) {
  for (const GemmLoop& loop : loops) {
    size_ *= loop.size;
    if (loop.size == 1) continue;
    if (!loops_.empty() && can_merge(loops_.back(), loop)) {
      loops_.back() = {loops_.back().size * loop.size, loop.strides};
    } else {
      loops_.push_back(loop);
    }
  }
  if (size_ <= 1) loops_ = {{size_, {1, 1, 1}}};
}

void LoopNest::list_offsets(GemmOperand operand, int64_t first, int64_t count,
                            int64_t* offsets) const {
  const int64_t length = innermost().size;
  const int64_t stride = innermost().strides[operand];
  int64_t inner_index = loops_.size() == 1 ? first : first % length;
  for (int64_t done = 0; done < count; inner_index = 0) {
    const int64_t start = offset(operand, first + done);
    const int64_t run = std::min(count - done, length - inner_index);
    for (int64_t i = 0; i < run; ++i) offsets[done + i] = start + i * stride;
    done += run;
  }
}

}  // namespace tenon
