#pragma once

#include "exec/model.h"

namespace tenon {

// One session's source of plans for one graph or stage. A `key` must identify the graph, its sizes
// and the other arguments of `make`.
class Planner {
 public:
  explicit Planner(const Model& model) : model_(model) {}

  // Returns null unless the plan is cached. This takes no lock if the session has used it before.
  std::shared_ptr<const Plan> find(const std::string& key);
  // Makes a plan, and adds it to the model's cache.
  std::shared_ptr<const Plan> make(const std::string& key, const FoldedGraph& graph,
                                   const SizeEnvironment& sizes,
                                   std::span<const Layout* const> inputs, bool row_major,
                                   bool inputs_alias, int64_t cache_capacity = 0);
  void clear();

 private:
  struct KnownPlan {
    std::weak_ptr<const Plan> plan;
    // Whether it has been used since the model's cache was last told.
    bool is_used = false;
  };

  // Keeps the plans in use from being evicted, and forgets those that have been.
  void report_uses();

  const Model& model_;
  std::unordered_map<std::string, KnownPlan> known_;
  // The latest plan stays alive even if the cache evicts it.
  std::shared_ptr<const Plan> latest_;
  LoweredNodeCache lowered_nodes_;
};

}  // namespace tenon
