#include "base/memory.h"

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <map>
#include <new>
#include <set>

#include "base/layout.h"
#include "base/threads.h"

namespace tenon {
namespace {

constexpr int64_t kMinPooledBytes = 16 << 10;
constexpr int64_t kPageBytes = 4 << 10;
constexpr int64_t kHugePageBytes = 2 << 20;
// A segment only reserves address space: a page costs nothing until it is written.
constexpr int64_t kSegmentBytes = 256 << 20;
constexpr int64_t kFreedBetweenTrims = 64 << 20;

// The address sanitizer detects an overrun only if each buffer is a separate heap allocation.
#ifdef TENON_SANITIZE
constexpr bool kBypassPool = true;
#else
constexpr bool kBypassPool = false;
#endif

// A few buffers that were just freed, which are reused without a lock. The outputs of a warm run
// have the sizes of earlier ones, and so come from here.
class SpareBuffers {
 public:
  bool try_add(std::byte* start, int64_t bytes) {
    if (bytes / kPageBytes > kPageCountMask) return false;
    const uintptr_t entry = reinterpret_cast<uintptr_t>(start) | bytes / kPageBytes;
    for (std::atomic<uintptr_t>& slot : slots_) {
      uintptr_t empty = 0;
      if (slot.load() == empty && slot.compare_exchange_strong(empty, entry)) return true;
    }
    return false;
  }

  // Returns null if there is no buffer of exactly this size.
  std::byte* take(int64_t bytes) {
    for (std::atomic<uintptr_t>& slot : slots_) {
      uintptr_t entry = slot.load();
      if (size_of(entry) == bytes && slot.compare_exchange_strong(entry, 0)) return start_of(entry);
    }
    return nullptr;
  }

  void take_all(FunctionRef<std::byte*, int64_t> receive) {
    for (std::atomic<uintptr_t>& slot : slots_) {
      const uintptr_t entry = slot.load() ? slot.exchange(0) : 0;
      if (entry) receive(start_of(entry), size_of(entry));
    }
  }

 private:
  // A buffer starts on a page, so the low bits of its address can hold its number of pages.
  static constexpr int64_t kPageCountMask = kPageBytes - 1;

  static int64_t size_of(uintptr_t entry) { return (entry & kPageCountMask) * kPageBytes; }
  static std::byte* start_of(uintptr_t entry) {
    return reinterpret_cast<std::byte*>(entry & ~kPageCountMask);
  }

  std::array<std::atomic<uintptr_t>, 8> slots_{};
};

// A best-fit allocator over a few large memory mappings, called segments. A gap is a free range of
// a segment. Adjacent gaps are coalesced, but never across segments.
class BufferPool {
 public:
  std::byte* allocate(int64_t bytes) {
    if (std::byte* start = spares_.take(bytes)) return start;
    const std::lock_guard lock(mutex_);
    reclaim_spares();
    auto fit = by_size_.lower_bound({bytes, nullptr});
    if (fit == by_size_.end()) {
      unmap_idle_segments(0);
      map_segment(bytes);
      fit = by_size_.lower_bound({bytes, nullptr});
    }
    const auto [size, start] = *fit;
    remove_gap(start, size);
    if (size > bytes) add_gap(start + bytes, size - bytes);
    return start;
  }

  void free_range(std::byte* start, int64_t bytes) {
    if (spares_.try_add(start, bytes)) return;
    const std::lock_guard lock(mutex_);
    reclaim_spares();
    coalesce(start, bytes);
  }

  void release_idle_pages() {
    const std::lock_guard lock(mutex_);
    reclaim_spares();
    unmap_idle_segments(0);
    for (const auto& [start, size] : gaps_) madvise(start, size, MADV_DONTNEED);
  }

 private:
  void reclaim_spares() {
    spares_.take_all([&](std::byte* start, int64_t bytes) { coalesce(start, bytes); });
  }

  void coalesce(std::byte* start, int64_t bytes) {
    if (auto next = gaps_.find(start + bytes);
        next != gaps_.end() && !segments_.contains(next->first)) {
      bytes += next->second;
      remove_gap(next->first, next->second);
    }
    if (auto after = gaps_.lower_bound(start);
        after != gaps_.begin() && !segments_.contains(start)) {
      if (const auto [before, size] = *std::prev(after); before + size == start) {
        remove_gap(before, size);
        start = before;
        bytes += size;
      }
    }
    add_gap(start, bytes);
    if (bytes >= kSegmentBytes) unmap_idle_segments(idle_limit_);
  }

  void add_gap(std::byte* start, int64_t size) {
    gaps_.emplace(start, size);
    by_size_.emplace(size, start);
  }

  void remove_gap(std::byte* start, int64_t size) {
    gaps_.erase(start);
    by_size_.erase({size, start});
  }

  void map_segment(int64_t bytes) {
    const int64_t exact = round_up(bytes, kHugePageBytes);
    for (const int64_t size : {std::max(exact, kSegmentBytes), exact}) {
      void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      if (start == MAP_FAILED) continue;
#ifdef MADV_HUGEPAGE
      madvise(start, size, MADV_HUGEPAGE);
#endif
      segments_.emplace(static_cast<std::byte*>(start), size);
      return add_gap(static_cast<std::byte*>(start), size);
    }
    throw std::bad_alloc();
  }

  void unmap_idle_segments(int64_t bytes_to_keep) {
    std::erase_if(segments_, [&](const auto& segment) {
      const auto [start, size] = segment;
      if (!by_size_.contains({size, start})) return false;
      if (size <= bytes_to_keep) {
        bytes_to_keep -= size;
        return false;
      }
      remove_gap(start, size);
      munmap(start, size);
      return true;
    });
  }

  SpareBuffers spares_;
  ForkSafeMutex mutex_;
  std::map<std::byte*, int64_t> segments_, gaps_;
  std::set<std::pair<int64_t, std::byte*>> by_size_;
  // How many bytes of idle segments stay mapped. This is enough to keep a training step's
  // activations between steps.
  const int64_t idle_limit_ = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 8;
};

BufferPool& pool() {
  static auto* instance = new BufferPool;
  return *instance;
}

std::atomic<int64_t> block_count = 0, pooled_bytes = 0;

std::byte* allocate_bytes(int64_t bytes) {
  if (kBypassPool) {
    void* start;
    return posix_memalign(&start, kAlignment, bytes) ? nullptr : static_cast<std::byte*>(start);
  }
  return bytes < kMinPooledBytes ? static_cast<std::byte*>(std::malloc(bytes + kAlignment))
                                 : pool().allocate(round_up(bytes, kPageBytes));
}

void trim_heaps() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

}  // namespace

PooledBuffer::PooledBuffer(int64_t bytes) : bytes_(bytes) {
  if (bytes < 0 || bytes > int64_t{1} << 60) throw std::bad_alloc();
  start_ = allocate_bytes(bytes);
  if (!start_) throw std::bad_alloc();
  block_count.fetch_add(1, std::memory_order_relaxed);
  if (bytes >= kMinPooledBytes) pooled_bytes += round_up(bytes, kPageBytes);
}

PooledBuffer::~PooledBuffer() {
  if (bytes_ >= kMinPooledBytes) pooled_bytes -= round_up(bytes_, kPageBytes);
  if (kBypassPool || bytes_ < kMinPooledBytes) {
    std::free(start_);
  } else {
    pool().free_range(start_, round_up(bytes_, kPageBytes));
  }
}

int64_t blocks_allocated() { return block_count; }

int64_t pooled_bytes_in_use() { return pooled_bytes; }

void release_idle_memory() {
  pool().release_idle_pages();
  trim_heaps();
}

void note_freed(int64_t bytes) {
  static std::atomic<int64_t> freed = 0;
  const int64_t before = freed.fetch_add(bytes);
  if ((before + bytes) / kFreedBetweenTrims > before / kFreedBetweenTrims) trim_heaps();
}

}  // namespace tenon
