#pragma once

#include <list>
#include <unordered_map>

#include "plan/plan.h"

namespace tenon {

// A model's LRU cache of plans, bounded in bytes and in number. Any thread may use it, also in a
// forked child.
class PlanCache {
 public:
  std::shared_ptr<const Plan> find(const std::string& key);
  // Returns `plan`, or the plan that another thread has added under `key` in the meantime.
  std::shared_ptr<const Plan> add(std::string key, std::shared_ptr<const Plan> plan);
  void clear();

 private:
  using Entries = std::list<std::pair<std::string, std::shared_ptr<const Plan>>>;

  // The most recently used entry comes first.
  Entries entries_;
  std::unordered_map<std::string_view, Entries::iterator> by_key_;
  int64_t bytes_ = 0;
};

}  // namespace tenon
