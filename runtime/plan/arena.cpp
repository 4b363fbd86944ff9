#include "plan/arena.h"

#include "base/layout.h"
#include "base/memory.h"

namespace tenon {

int64_t ArenaPlanner::allocate(int64_t bytes) {
  bytes = round_up(bytes, kAlignment);
  auto best = find_gap(bytes);
  if (best == gaps_.end()) {
    const bool top_is_free =
        !gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second.bytes == top_;
    best = top_is_free ? std::prev(gaps_.end()) : gaps_.emplace(top_, Gap{}).first;
    top_ = best->first + bytes;
  }
  const auto [offset, gap] = *best;
  remove_gap(best);
  if (gap.bytes > bytes) add_gap(offset + bytes, {gap.bytes - bytes, gap.time});
  return offset;
}

void ArenaPlanner::free(int64_t offset, int64_t bytes) {
  bytes = round_up(bytes, kAlignment);
  if (const auto next = gaps_.find(offset + bytes); next != gaps_.end()) {
    bytes += next->second.bytes;
    remove_gap(next);
  }
  if (const auto after = gaps_.lower_bound(offset); after != gaps_.begin()) {
    if (const auto [start, gap] = *std::prev(after); start + gap.bytes == offset) {
      offset = start;
      bytes += gap.bytes;
      remove_gap(std::prev(after));
    }
  }
  add_gap(offset, {bytes, ++time_});
}

// Prefers the most recently freed gap, which is likeliest to be in the CPU's cache, but does not
// let a small buffer split a large gap.
ArenaPlanner::Gaps::iterator ArenaPlanner::find_gap(int64_t bytes) {
  constexpr int kMaxCandidates = 32;
  auto best = by_size_.lower_bound({bytes, INT64_MIN});
  auto candidate = best;
  for (int i = 0; i < kMaxCandidates && candidate != by_size_.end(); ++i, ++candidate) {
    const auto [size, negated_time] = candidate->first;
    if (size > 2 * bytes) break;
    if (negated_time < best->first.second) best = candidate;
  }
  return best == by_size_.end() ? gaps_.end() : gaps_.find(best->second);
}

void ArenaPlanner::add_gap(int64_t offset, Gap gap) {
  gaps_[offset] = gap;
  by_size_[{gap.bytes, -gap.time}] = offset;
}

void ArenaPlanner::remove_gap(Gaps::iterator gap) {
  by_size_.erase({gap->second.bytes, -gap->second.time});
  gaps_.erase(gap);
}

}  // namespace tenon
