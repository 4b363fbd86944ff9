#include "kernel/weight_cache.h"

#include <algorithm>
#include <list>
#include <unordered_map>

namespace tenon {
namespace {

// Bounds the number of entries, since those without a packed copy count nothing against the budget.
constexpr size_t kMaxEntries = 1 << 16;
// A model owns packed copies of up to this many times a storage's size, which allows for several
// formats. The budget bounds any more, as when a layer's weight is a slice of dynamic size.
constexpr int64_t kMaxOwnedGrowth = 16;
constexpr int64_t kMaxOwnedPaddingBytes = 256 << 10;

struct WeightEntry {
  uint64_t storage;
  const void* address;
  std::string format;
  int64_t bytes;
  uint64_t revision;
  // This has no `owner` if the entry only remembers the revision.
  PackedWeight packed;
  // This is null for an entry that may be evicted.
  const WeightOwner* model = nullptr;
};

class WeightCache {
 public:
  struct Lookup {
    PackedWeight packed;
    bool worth_keeping = false;
    bool is_owned = false;
  };

  Lookup find(const Operand& weight, uint64_t revision, const PackedFormat& format) {
    Lock lock(*this);
    const uint64_t storage = weight.storage->id;
    // A weight is worth caching if it is new, or has not changed since the last lookup.
    bool is_stable = !by_storage_.contains(storage);
    auto entry = find_entry(weight, format);
    if (entry == entries_.end()) {
      weight.storage->on_destroy = [](uint64_t id) { instance().erase_storage(id); };
      entry = entries_.insert(entries_.begin(),
                              {storage, weight.data, format.key, format.bytes, revision, {}});
      by_storage_.emplace(storage, entry);
    } else {
      if (!entry->model) entries_.splice(entries_.begin(), entries_, entry);
      is_stable = std::exchange(entry->revision, revision) == revision;
      if (!is_stable) drop_packed(*entry, lock);
    }
    if (weight.owner && !entry->model && may_own(*weight.storage, format)) {
      if (entry->packed.owner) evictable_bytes_ -= entry->packed.owner->bytes();
      entry->model = weight.owner;
      owned_.splice(owned_.end(), entries_, entry);
    }
    const bool is_owned = entry->model != nullptr;
    Lookup result{entry->packed, is_stable && (is_owned || format.bytes <= budget_), is_owned};
    evict(lock);
    return result;
  }

  void insert_packed(const Operand& weight, uint64_t revision, const PackedFormat& format,
                     PackedWeight packed) {
    Lock lock(*this);
    const auto entry = find_entry(weight, format);
    if (entry == entries_.end() || entry->revision != revision || entry->packed.owner) return;
    bytes_ += packed.owner->bytes();
    if (!entry->model) evictable_bytes_ += packed.owner->bytes();
    entry->packed = std::move(packed);
    evict(lock);
  }

  void erase_storage(uint64_t storage) {
    Lock lock(*this);
    while (by_storage_.contains(storage)) erase(by_storage_.find(storage)->second, lock);
  }

  void erase_owned(const WeightOwner* model) {
    Lock lock(*this);
    for (auto entry = owned_.begin(); entry != owned_.end();) {
      const auto current = entry++;
      if (current->model == model) erase(current, lock);
    }
  }

  void set_budget(int64_t bytes) {
    Lock lock(*this);
    budget_ = std::max<int64_t>(bytes, 0);
    evict(lock);
  }

  void clear() {
    Lock lock(*this);
    while (!by_storage_.empty()) erase(by_storage_.begin()->second, lock);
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

  bool may_own(const Storage& storage, const PackedFormat& format) const {
    int64_t bytes = format.bytes;
    for (auto [pair, last] = by_storage_.equal_range(storage.id); pair != last; ++pair) {
      const WeightEntry& entry = *pair->second;
      if (entry.model) bytes += entry.bytes;
    }
    return bytes <= kMaxOwnedGrowth * storage.bytes() + kMaxOwnedPaddingBytes;
  }

  void drop_packed(WeightEntry& entry, Lock& lock) {
    if (!entry.packed.owner) return;
    bytes_ -= entry.bytes;
    if (!entry.model) evictable_bytes_ -= entry.bytes;
    lock.dropped.push_back(std::exchange(entry.packed, {}));
  }

  void erase(EntryIterator entry, Lock& lock) {
    drop_packed(*entry, lock);
    const auto [first, last] = by_storage_.equal_range(entry->storage);
    by_storage_.erase(std::find_if(first, last, [&](auto& pair) { return pair.second == entry; }));
    (entry->model ? owned_ : entries_).erase(entry);
  }

  void evict(Lock& lock) {
    while (evictable_bytes_ > budget_ || entries_.size() > kMaxEntries)
      erase(--entries_.end(), lock);
  }

  ForkSafeMutex mutex_;
  // The entries that may be evicted, with the most recently used first, and those of models.
  std::list<WeightEntry> entries_, owned_;
  std::unordered_multimap<uint64_t, EntryIterator> by_storage_;
  std::atomic<int64_t> bytes_ = 0;
  int64_t evictable_bytes_ = 0;
  int64_t budget_ = int64_t{1} << 30;
};

// One thread's weak references to the copies that models own, so that a warm run takes no lock.
class OwnedWeightIndex {
 public:
  // The result has no `owner` if this thread knows of no current copy.
  PackedWeight find(const Operand& weight, uint64_t revision, const PackedFormat& format) const {
    for (auto [pair, last] = references_.equal_range(weight.data); pair != last; ++pair) {
      const Reference& known = pair->second;
      if (known.storage != weight.storage->id || known.revision != revision) continue;
      if (known.format != format.key) continue;
      if (auto block = known.block.lock()) return {block->data(), known.traits, std::move(block)};
    }
    return {};
  }

  void add(const Operand& weight, uint64_t revision, const PackedFormat& format,
           const PackedWeight& packed) {
    if (references_.size() >= next_pruning_) {
      std::erase_if(references_, [](const auto& pair) { return pair.second.block.expired(); });
      next_pruning_ = 2 * references_.size() + 64;
    }
    references_.emplace(weight.data, Reference{weight.storage->id, revision, format.key,
                                               packed.traits, packed.owner});
  }

 private:
  struct Reference {
    uint64_t storage, revision;
    std::string format;
    WeightTraits traits;
    std::weak_ptr<const PooledBuffer> block;
  };

  std::unordered_multimap<const void*, Reference> references_;
  size_t next_pruning_ = 0;
};

thread_local OwnedWeightIndex owned_weights;

}  // namespace

WeightOwner::~WeightOwner() { WeightCache::instance().erase_owned(this); }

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
  if (weight.owner) {
    if (PackedWeight known = owned_weights.find(weight, revision, format); known.owner)
      return known;
  }
  auto [packed, worth_keeping, is_owned] = WeightCache::instance().find(weight, revision, format);
  if (!packed.owner) {
    if (!worth_keeping) return pack_into(scratch, nullptr);
    const auto block = std::make_shared<const PooledBuffer>(format.bytes);
    packed = pack_into(block->data(), block);
    WeightCache::instance().insert_packed(weight, revision, format, packed);
  }
  if (weight.owner && is_owned) owned_weights.add(weight, revision, format, packed);
  return std::move(packed);
}

void set_weight_cache_budget(int64_t bytes) { WeightCache::instance().set_budget(bytes); }

int64_t weight_cache_bytes() { return WeightCache::instance().bytes(); }

void clear_weight_cache() { WeightCache::instance().clear(); }

}  // namespace tenon
