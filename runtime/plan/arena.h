#pragma once

#include <cstdint>
#include <map>

namespace tenon {

// Assigns offsets in one arena to buffers that are allocated and freed in a known order. It does
// not own any memory.
class ArenaPlanner {
 public:
  // Returns the offset of a new buffer.
  int64_t allocate(int64_t bytes);
  void free(int64_t offset, int64_t bytes);

  // The size that the arena needs so far.
  int64_t bytes() const { return top_; }

 private:
  // A free range of the arena.
  struct Gap {
    int64_t bytes;
    // This is larger for a gap that was freed later.
    int64_t time;
  };

  // The gaps by offset.
  using Gaps = std::map<int64_t, Gap>;

  Gaps::iterator find_gap(int64_t bytes);
  void add_gap(int64_t offset, Gap gap);
  void remove_gap(Gaps::iterator gap);

  Gaps gaps_;
  // The gaps' offsets, ordered by size and then with the most recently freed first.
  std::map<std::pair<int64_t, int64_t>, int64_t> by_size_;
  int64_t top_ = 0, time_ = 0;
};

}  // namespace tenon
