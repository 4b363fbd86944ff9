#pragma once

#include <atomic>
#include <memory>

#include "base/memory.h"

namespace tenon {

// The memory behind a tensor and all of its views.
class Storage {
 public:
  explicit Storage(int64_t bytes) : block_(bytes) {}
  // Stands for memory that `owner` keeps alive, and that others may write at any time.
  explicit Storage(std::shared_ptr<void> owner) : exports(1), owner_(std::move(owner)) {}
  ~Storage() {
    if (auto* notify = on_destroy.load(std::memory_order_relaxed)) notify(id);
  }

  std::byte* data() const { return block_.data(); }
  int64_t bytes() const { return block_.bytes(); }

  // Changes whenever the contents may have. It says nothing while the memory is shared.
  uint64_t revision() const { return version + unseen_writes; }
  bool is_shared() const { return exports > 0; }

  // Unique in the process, and larger for a later storage.
  const uint64_t id = next_id();
  // Writes that autograd must know of.
  std::atomic<uint64_t> version = 0;
  // Counts exports that have ended, each of which may have been written through.
  std::atomic<uint64_t> unseen_writes = 0;
  // Live arrays of other libraries that can write this memory.
  std::atomic<int> exports = 0;
  // Set by a cache that holds something made from this storage.
  mutable std::atomic<void (*)(uint64_t id)> on_destroy = nullptr;

  enum class Access : uint8_t { writable, read_only, copied_view };
  Access access = Access::writable;

  static uint64_t next_id() {
    static std::atomic<uint64_t> count = 0;
    return count.fetch_add(1, std::memory_order_relaxed);
  }

 private:
  Block block_;
  std::shared_ptr<void> owner_;
};

}  // namespace tenon
