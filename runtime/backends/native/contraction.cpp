#include "backends/native/contraction.h"

#include <algorithm>

namespace tenon {
namespace {

bool continues(const Loop& outer, const Loop& inner) {
  return std::ranges::equal(outer.strides, inner.strides,
                            [&](int64_t a, int64_t b) { return a == b * inner.size; });
}

}  // namespace

LoopNest::LoopNest(const std::vector<Loop>& loops) {
  for (const Loop& loop : loops) {
    size_ *= loop.size;
    if (loop.size == 1) continue;
    if (!loops_.empty() && continues(loops_.back(), loop)) {
      loops_.back() = {loops_.back().size * loop.size, loop.strides};
    } else {
      loops_.push_back(loop);
    }
  }
  if (size_ <= 1) loops_ = {{size_, {1, 1, 1}}};
}

void LoopNest::list_offsets(Side side, int64_t first, int64_t count, int64_t* offsets) const {
  const int64_t length = innermost().size, stride = innermost().strides[side];
  int64_t place = loops_.size() == 1 ? first : first % length;
  for (int64_t done = 0; done < count; place = 0) {
    const int64_t start = offset(side, first + done), run = std::min(count - done, length - place);
    for (int64_t i = 0; i < run; ++i) offsets[done + i] = start + i * stride;
    done += run;
  }
}

}  // namespace tenon
