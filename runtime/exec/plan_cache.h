#pragma once

#include <list>
#include <unordered_map>

#include "plan/plan.h"

namespace tenon {

// A model's plans. Beyond a budget in bytes and in number, those used least recently go first. Any
// thread may call it, in a forked child too.
class PlanCache {
 public:
  std::shared_ptr<const Plan> find(const std::string& key);
  // Returns the plan that another thread added meanwhile, if there is one.
  std::shared_ptr<const Plan> add(std::string key, std::shared_ptr<const Plan> plan);
  void clear();

 private:
  using Entries = std::list<std::pair<std::string, std::shared_ptr<const Plan>>>;

  // The most recently used first.
  Entries entries_;
  std::unordered_map<std::string_view, Entries::iterator> by_key_;
  int64_t bytes_ = 0;
};

}  // namespace tenon
