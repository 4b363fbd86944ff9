#include "kernel/weight_cache.h"

#include <algorithm>
#include <list>
#include <unordered_map>

namespace tenon {
namespace {

// Bounds the number of entries, since those without a packed copy count nothing against the budget.
constexpr size_t kMaxEntries = 1 << 16;

struct WeightEntry {
  uint64_t storage;
  const void* address;
  std::string format;
  uint64_t revision;
  // This has no `owner` if the entry only remembers the revision.
  PackedWeight packed;
};

class WeightCache {
 public:
  struct Lookup {
    PackedWeight packed;
    bool worth_keeping = false;
  };

  Lookup find(const Operand& weight, uint64_t revision, const PackedFormat& format) {
    Lock lock(*this);
    const uint64_t storage = weight.storage->id;
    // A weight is worth caching if it is new, or has not changed since the last lookup.
    bool is_stable = !by_storage_.contains(storage);
    auto entry = find_entry(weight, format);
    if (entry == entries_.end()) {
      weight.storage->on_destroy = [](uint64_t id) { instance().erase_storage(id); };
      entry = entries_.insert(entries_.begin(), {storage, weight.data, format.key, revision, {}});
      by_storage_.emplace(storage, entry);
      evict(lock);
    } else {
      entries_.splice(entries_.begin(), entries_, entry);
      is_stable = std::exchange(entry->revision, revision) == revision;
      if (!is_stable) drop_packed(*entry, lock);
    }
    return {entry->packed, is_stable && format.bytes <= budget_};
  }

  void insert_packed(const Operand& weight, uint64_t revision, const PackedFormat& format,
                     PackedWeight packed) {
    Lock lock(*this);
    const auto entry = find_entry(weight, format);
    if (entry == entries_.end() || entry->revision != revision || entry->packed.owner) return;
    bytes_ += packed.owner->bytes();
    entry->packed = std::move(packed);
    evict(lock);
  }

  void erase_storage(uint64_t storage) {
    Lock lock(*this);
    while (by_storage_.contains(storage)) erase(by_storage_.find(storage)->second, lock);
  }

  void set_budget(int64_t bytes) {
    Lock lock(*this);
    budget_ = std::max<int64_t>(bytes, 0);
    evict(lock);
  }

  void clear() {
    Lock lock(*this);
    while (!entries_.empty()) erase(entries_.begin(), lock);
  }

  int64_t bytes() const { return bytes_; }

  static WeightCache& instance() {
    static auto* cache = new WeightCache;
    return *cache;
  }

 private:
  using EntryIterator = std::list<WeightEntry>::iterator;

  // Locks the cache. Copies that are evicted under the lock are freed only after it is released,
  // because the memory pool has a ForkSafeMutex too.
  struct Lock {
    explicit Lock(WeightCache& cache) : guard(cache.mutex_) {}

    std::vector<PackedWeight> dropped;
    std::lock_guard<std::mutex> guard;
  };

  EntryIterator find_entry(const Operand& weight, const PackedFormat& format) {
    const auto [first, last] = by_storage_.equal_range(weight.storage->id);
    const auto found = std::find_if(first, last, [&](const auto& pair) {
      return pair.second->address == weight.data && pair.second->format == format.key;
    });
    return found == last ? entries_.end() : found->second;
  }

  void drop_packed(WeightEntry& entry, Lock& lock) {
    if (!entry.packed.owner) return;
    bytes_ -= entry.packed.owner->bytes();
    lock.dropped.push_back(std::exchange(entry.packed, {}));
  }

  void erase(EntryIterator entry, Lock& lock) {
    drop_packed(*entry, lock);
    const auto [first, last] = by_storage_.equal_range(entry->storage);
    by_storage_.erase(std::find_if(first, last, [&](auto& pair) { return pair.second == entry; }));
    entries_.erase(entry);
  }

  void evict(Lock& lock) {
    while (bytes_ > budget_ || entries_.size() > kMaxEntries) erase(--entries_.end(), lock);
  }

  ForkSafeMutex mutex_;
  // The most recently used entry comes first.
  std::list<WeightEntry> entries_;
  std::unordered_multimap<uint64_t, EntryIterator> by_storage_;
  std::atomic<int64_t> bytes_ = 0;
  int64_t budget_ = int64_t{1} << 30;
};

}  // namespace

PackedFormat::PackedFormat(const Layout& source, std::string_view packer, const Dims& order,
                           int64_t bytes)
    : key(packer), bytes(bytes) {
  const Dims header{static_cast<int64_t>(source.dtype), source.rank(), bytes};
  for (const Dims* numbers : {&header, &source.shape, &source.strides, &order}) {
    key.append(reinterpret_cast<const char*>(numbers->data()), numbers->size() * sizeof(int64_t));
  }
}

PackedWeight get_packed_weight(const Operand& weight, const PackedFormat& format,
                               std::byte* scratch, FunctionRef<std::byte*, WeightTraits&> pack) {
  const auto pack_into = [&](std::byte* to, std::shared_ptr<const PooledBuffer> owner) {
    PackedWeight packed{to, {}, std::move(owner)};
    pack(to, packed.traits);
    return packed;
  };
  if (!weight.storage || weight.storage->is_shared()) return pack_into(scratch, nullptr);

  const uint64_t revision = weight.storage->revision();
  WeightCache::Lookup found = WeightCache::instance().find(weight, revision, format);
  if (found.packed.owner) return std::move(found.packed);
  if (!found.worth_keeping) return pack_into(scratch, nullptr);

  const auto block = std::make_shared<const PooledBuffer>(format.bytes);
  const PackedWeight packed = pack_into(block->data(), block);
  WeightCache::instance().insert_packed(weight, revision, format, packed);
  return packed;
}

void set_weight_cache_budget(int64_t bytes) { WeightCache::instance().set_budget(bytes); }

int64_t weight_cache_bytes() { return WeightCache::instance().bytes(); }

void clear_weight_cache() { WeightCache::instance().clear(); }

}  // namespace tenon
