#include "exec/plan_cache.h"

namespace tenon {
namespace {

constexpr int64_t kBudget = 64 << 20;
// Plans of a large model may each fill the budget, and a few shapes often take turns.
constexpr size_t kAlwaysKept = 4;
// Small plans are quick to make. Thousands of them would pin pages all over each thread's heap.
constexpr size_t kMostKept = 256;

// One serves all caches, since it can never be destroyed. Plans are freed only after it is
// unlocked: the pool has such a lock too.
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
  Entries dropped;
  const std::lock_guard lock(mutex);
  if (const auto found = by_key_.find(key); found != by_key_.end()) return found->second->second;
  entries_.emplace_front(std::move(key), plan);
  by_key_.emplace(entries_.front().first, entries_.begin());
  bytes_ += plan->footprint;
  while (entries_.size() > (bytes_ > kBudget ? kAlwaysKept : kMostKept)) {
    bytes_ -= entries_.back().second->footprint;
    by_key_.erase(entries_.back().first);
    dropped.splice(dropped.end(), entries_, std::prev(entries_.end()));
  }
  return plan;
}

void PlanCache::clear() {
  Entries dropped;
  const std::lock_guard lock(mutex);
  by_key_.clear();
  dropped.swap(entries_);
  bytes_ = 0;
}

}  // namespace tenon
