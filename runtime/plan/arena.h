#pragma once

#include <cstdint>
#include <map>

namespace tenon {

// Works out offsets in one block of memory, for buffers that come and go in a known order.
class Arena {
 public:
  int64_t take(int64_t bytes);
  void give(int64_t offset, int64_t bytes);

  int64_t bytes() const { return top_; }

 private:
  struct Gap {
    int64_t bytes;
    // Larger for one that was freed later.
    int64_t time;
  };

  using Gaps = std::map<int64_t, Gap>;

  Gaps::iterator choose(int64_t bytes);
  void add(int64_t offset, Gap gap);
  void remove(Gaps::iterator gap);

  Gaps gaps_;
  // Their offsets, by size and then with the latest first.
  std::map<std::pair<int64_t, int64_t>, int64_t> by_size_;
  int64_t top_ = 0, time_ = 0;
};

}  // namespace tenon
