#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

namespace tenon {

constexpr int64_t kAlignment = 64;

// Aligned memory from the process's pool. Freed blocks are merged and used again, since fresh
// pages cost more than most kernels that fill them. Throws std::bad_alloc.
class Block {
 public:
  Block() = default;
  explicit Block(int64_t bytes);
  ~Block();
  Block(Block&& other) noexcept { *this = std::move(other); }
  Block& operator=(Block&& other) noexcept {
    std::swap(start_, other.start_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }

  std::byte* data() const {
    return start_ + (-reinterpret_cast<uintptr_t>(start_) & (kAlignment - 1));
  }
  int64_t bytes() const { return bytes_; }

 private:
  std::byte* start_ = nullptr;
  int64_t bytes_ = 0;
};

// Bytes in live blocks that are large enough to be pooled.
int64_t pooled_bytes_in_use();

// Gives the idle pages of the pool and of malloc back to the system.
void release_idle_memory();

// Counts the bytes that caches drop, and now and then gives malloc's idle pages back. Each thread's
// heap would otherwise stay as large as its greatest share of the caches ever was.
void note_freed(int64_t bytes);

}  // namespace tenon
