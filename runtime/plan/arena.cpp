#include "plan/arena.h"

#include <algorithm>

#include "base/layout.h"
#include "base/memory.h"

namespace tenon {

int64_t Arena::take(int64_t bytes) {
  bytes = round_up(bytes, kAlignment);
  // The latest gap is likeliest to be in the cache, but a small buffer must not split a large gap.
  const auto cost = [&](const auto& entry) {
    const Gap& gap = entry.second;
    return gap.bytes < bytes ? INT64_MAX : gap.bytes <= 2 * bytes ? -gap.time : gap.bytes;
  };
  auto best = std::ranges::min_element(gaps_, {}, cost);
  if (best == gaps_.end() || best->second.bytes < bytes) {
    const bool top_is_free =
        !gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second.bytes == top_;
    best = top_is_free ? std::prev(gaps_.end()) : gaps_.emplace(top_, Gap{}).first;
    top_ = best->first + bytes;
  }
  const auto [offset, gap] = *best;
  gaps_.erase(best);
  if (gap.bytes > bytes) gaps_[offset + bytes] = {gap.bytes - bytes, gap.time};
  return offset;
}

void Arena::give(int64_t offset, int64_t bytes) {
  bytes = round_up(bytes, kAlignment);
  if (const auto next = gaps_.find(offset + bytes); next != gaps_.end()) {
    bytes += next->second.bytes;
    gaps_.erase(next);
  }
  if (const auto after = gaps_.lower_bound(offset); after != gaps_.begin()) {
    if (const auto [start, gap] = *std::prev(after); start + gap.bytes == offset) {
      offset = start;
      bytes += gap.bytes;
    }
  }
  gaps_[offset] = {bytes, ++time_};
}

}  // namespace tenon
