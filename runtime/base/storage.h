#pragma once

#include <atomic>
#include <memory>

#include "base/memory.h"

namespace tenon {

// The memory that a tensor and all of its views share.
class Storage : public std::enable_shared_from_this<Storage> {
 public:
  explicit Storage(int64_t bytes) : block_(bytes) {}
  // Wraps external memory that `owner` keeps alive, and that other libraries may write at any time.
  explicit Storage(std::shared_ptr<void> owner) : exports(1), owner_(std::move(owner)) {}
  ~Storage() {
    if (auto* notify = on_destroy.load(std::memory_order_relaxed)) notify(id);
  }

  std::byte* data() const { return block_.data(); }
  int64_t bytes() const { return block_.bytes(); }

  // A counter that changes whenever the contents may have changed. It is meaningless while
  // `is_shared()`.
  uint64_t revision() const { return version + unseen_writes; }
  bool is_shared() const { return exports > 0; }

  // The id is unique in the process, and larger for a storage that was created later.
  const uint64_t id = next_id();
  // Counts the in-place writes that autograd must know about.
  std::atomic<uint64_t> version = 0;
  // Counts the writable exports that have ended, since each of them may have changed the contents.
  std::atomic<uint64_t> unseen_writes = 0;
  // Counts the live arrays of other libraries that can write this memory.
  std::atomic<int> exports = 0;
  // A cache that holds data derived from this storage sets this, in order to drop that data later.
  mutable std::atomic<void (*)(uint64_t id)> on_destroy = nullptr;

  enum class Access : uint8_t { writable, read_only, copied_view };
  Access access = Access::writable;

  static uint64_t next_id() {
    static std::atomic<uint64_t> count = 0;
    return count.fetch_add(1, std::memory_order_relaxed);
  }

 private:
  PooledBuffer block_;
  std::shared_ptr<void> owner_;
};

}  // namespace tenon
