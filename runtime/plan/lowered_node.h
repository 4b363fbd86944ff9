// What planning knows about a node once it has validated it, and the cache that keeps that
// knowledge from one plan to the next.
#pragma once

#include <memory>
#include <optional>
#include <unordered_map>
#include <utility>

#include "kernel/selection.h"

namespace tenon {

// How a validated node runs, for given input layouts and sizes.
struct LoweredNode {
  struct LoweredKernel {
    // This moves into `selection`, which is null until the whole graph has been validated.
    Signature signature;
    // The indices of the kernel's operands among the node's.
    std::vector<size_t> inputs, outputs;
    std::shared_ptr<const Selection> selection;
  };

  std::vector<Layout> outputs;
  // Set only for a view, which has no kernels: its byte offset into its input.
  std::optional<int64_t> view_offset;
  std::vector<LoweredKernel> kernels;
};

// The lowered nodes of one graph's latest plan. The next plan validates and prepares only the nodes
// that a new size has changed. Only one thread at a time may use it.
class LoweredNodeCache {
 public:
  // Returns the node that is stored under `key`, or else the result of `lower()`. The reference is
  // valid until `drop_unused` or `clear`.
  template <class Lower>
  LoweredNode& get(const std::string& key, const Lower& lower) {
    auto found = entries_.find(key);
    if (found == entries_.end()) found = entries_.emplace(key, Entry{lower()}).first;
    found->second.is_used = true;
    return found->second.node;
  }

  // Drops the nodes that `get` has not returned since the last call.
  void drop_unused() {
    for (auto entry = entries_.begin(); entry != entries_.end();) {
      const bool is_used = std::exchange(entry->second.is_used, false);
      entry = is_used ? std::next(entry) : entries_.erase(entry);
    }
  }

  void clear() { entries_.clear(); }

 private:
  struct Entry {
    LoweredNode node;
    bool is_used = false;
  };

  std::unordered_map<std::string, Entry> entries_;
};

}  // namespace tenon
