#include "exec/planner.h"

#include <utility>

namespace tenon {

std::shared_ptr<const Plan> Planner::find(const std::string& key) {
  if (const auto found = known_.find(key); found != known_.end()) {
    found->second.is_used = true;
    if (auto plan = found->second.plan.lock()) return latest_ = std::move(plan);
  }
  report_uses();
  auto plan = model_.plans().find(key);
  if (plan) known_[key] = {latest_ = plan};
  return plan;
}

std::shared_ptr<const Plan> Planner::make(const std::string& key, const FoldedGraph& graph,
                                          const SizeEnvironment& sizes,
                                          std::span<const Layout* const> inputs, bool row_major,
                                          bool inputs_alias, int64_t cache_capacity) {
  const ModelOptions& model = model_.options();
  const PlanOptions options{model.threads, model.use_onednn, row_major, inputs_alias,
                            cache_capacity};
  Plan plan = make_plan(graph, sizes, inputs, options, lowered_nodes_);
  latest_ = model_.plans().add(key, std::make_shared<const Plan>(std::move(plan)));
  known_[key] = {latest_};
  return latest_;
}

void Planner::clear() {
  known_.clear();
  latest_ = nullptr;
  lowered_nodes_.clear();
}

void Planner::report_uses() {
  std::erase_if(known_, [](const auto& entry) { return entry.second.plan.expired(); });
  for (auto& [key, known] : known_) {
    if (std::exchange(known.is_used, false)) model_.plans().find(key);
  }
}

}  // namespace tenon
