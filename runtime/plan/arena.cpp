#include "plan/arena.h"

#include "base/layout.h"
#include "base/memory.h"

namespace tenon {

int64_t Arena::take(int64_t bytes) {
  bytes = round_up(bytes, kAlignment);
  auto best = choose(bytes);
  if (best == gaps_.end()) {
    const bool top_is_free =
        !gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second.bytes == top_;
    best = top_is_free ? std::prev(gaps_.end()) : gaps_.emplace(top_, Gap{}).first;
    top_ = best->first + bytes;
  }
  const auto [offset, gap] = *best;
  remove(best);
  if (gap.bytes > bytes) add(offset + bytes, {gap.bytes - bytes, gap.time});
  return offset;
}

void Arena::give(int64_t offset, int64_t bytes) {
  bytes = round_up(bytes, kAlignment);
  if (const auto next = gaps_.find(offset + bytes); next != gaps_.end()) {
    bytes += next->second.bytes;
    remove(next);
  }
  if (const auto after = gaps_.lower_bound(offset); after != gaps_.begin()) {
    if (const auto [start, gap] = *std::prev(after); start + gap.bytes == offset) {
      offset = start;
      bytes += gap.bytes;
      remove(std::prev(after));
    }
  }
  add(offset, {bytes, ++time_});
}

// The latest gap is likeliest to be in the cache, but a small buffer must not split a large gap.
Arena::Gaps::iterator Arena::choose(int64_t bytes) {
  constexpr int kMostCandidates = 32;
  auto best = by_size_.lower_bound({bytes, INT64_MIN}), other = best;
  for (int i = 0; i < kMostCandidates && other != by_size_.end(); ++i, ++other) {
    const auto [size, age] = other->first;
    if (size > 2 * bytes) break;
    if (age < best->first.second) best = other;
  }
  return best == by_size_.end() ? gaps_.end() : gaps_.find(best->second);
}

void Arena::add(int64_t offset, Gap gap) {
  gaps_[offset] = gap;
  by_size_[{gap.bytes, -gap.time}] = offset;
}

void Arena::remove(Gaps::iterator gap) {
  by_size_.erase({gap->second.bytes, -gap->second.time});
  gaps_.erase(gap);
}

}  // namespace tenon
