// The allocator for tensors, arenas and scratch memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

namespace tenon {

constexpr int64_t kAlignment = 64;

// Owns aligned memory from the process-wide pool. The pool coalesces and reuses freed buffers,
// because faulting in fresh pages costs more than most of the kernels that fill them. The
// constructor throws std::bad_alloc.
class PooledBuffer {
 public:
  PooledBuffer() = default;
  explicit PooledBuffer(int64_t bytes);
  ~PooledBuffer();
  PooledBuffer(PooledBuffer&& other) noexcept { *this = std::move(other); }
  PooledBuffer& operator=(PooledBuffer&& other) noexcept {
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

// Returns how many buffers this process has allocated so far.
int64_t blocks_allocated();

// Returns the bytes in live buffers that are large enough to come from the pool.
int64_t pooled_bytes_in_use();

// Returns the idle pages of the pool and of malloc to the operating system.
void release_idle_memory();

// Records that a cache has freed `bytes`, and periodically returns malloc's idle pages to the
// operating system. Otherwise each thread's heap would stay as large as its share of the caches
// ever was.
void note_freed(int64_t bytes);

}  // namespace tenon
