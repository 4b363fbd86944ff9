#include "exec/plan_cache.h"

namespace tenon {
namespace {

constexpr int64_t kBudgetBytes = 64 << 20;
// Each plan of a large model may fill the budget alone, and callers often alternate between a few
// shapes.
constexpr size_t kMinPlans = 4;
// Small plans are quick to remake, and thousands of them would pin pages all over each thread's
// heap.
constexpr size_t kMaxPlans = 256;

// One mutex serves all caches, because a ForkSafeMutex can never be destroyed. Plans are freed only
// after it is unlocked, since the memory pool has such a mutex too.
ForkSafeMutex& mutex = *new ForkSafeMutex;

}  // namespace

std::shared_ptr<const Plan> PlanCache::find(const std::string& key) {
  const std::lock_guard lock(mutex);
  const auto found = by_key_.find(key);
  if (found == by_key_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found->second);
  return found->second->second;
}

std::shared_ptr<const Plan> PlanCache::add(std::string key, std::shared_ptr<const Plan> plan) {
  Entries evicted;
  const std::lock_guard lock(mutex);
  if (const auto found = by_key_.find(key); found != by_key_.end()) return found->second->second;
  entries_.emplace_front(std::move(key), plan);
  by_key_.emplace(entries_.front().first, entries_.begin());
  bytes_ += plan->memory_bytes;
  while (entries_.size() > (bytes_ > kBudgetBytes ? kMinPlans : kMaxPlans)) {
    bytes_ -= entries_.back().second->memory_bytes;
    by_key_.erase(entries_.back().first);
    evicted.splice(evicted.end(), entries_, std::prev(entries_.end()));
  }
  return plan;
}

void PlanCache::clear() {
  Entries evicted;
  const std::lock_guard lock(mutex);
  by_key_.clear();
  evicted.swap(entries_);
  bytes_ = 0;
}

}  // namespace tenon
