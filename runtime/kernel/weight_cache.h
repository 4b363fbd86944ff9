// The weights that kernels have packed into their own layouts. A model owns the copies that its
// layers make, whatever their size. Those of eager ops are in an LRU cache with a budget.
#pragma once

#include <memory>

#include "kernel/kernel.h"

namespace tenon {

// Properties of a weight's values, which the packing function records as it reads them.
struct WeightTraits {
  bool non_finite = false;
  bool denormal = false;
};

// A weight whose elements are in the order in which a kernel reads them.
struct PackedWeight {
  const std::byte* data = nullptr;
  WeightTraits traits;
  // Keeps a cached copy alive while it is in use.
  std::shared_ptr<const PooledBuffer> owner;
};

// Identifies one way to pack weights of one layout. Kernels with equal keys share their packed
// copies.
struct PackedFormat {
  // `order` holds numbers that distinguish this packing from every other one with the same
  // `packer`.
  PackedFormat(const Layout& source, std::string_view packer, const Dims& order, int64_t bytes);

  std::string key;
  int64_t bytes;
};

// Keeps the packed copies of a model's weights until it is destroyed, or until the weights change.
class WeightOwner {
 public:
  WeightOwner() = default;
  WeightOwner(const WeightOwner&) = delete;
  ~WeightOwner();
};

// Returns `weight` packed as `format` describes. If the cache has no current copy of it, then
// `pack(to, traits)` makes one, normally for the cache. The copy goes to `scratch` (of
// `format.bytes`) instead if the weight is a temporary, is shared with another library, or has
// changed since the last call, as it does at each training step.
PackedWeight get_packed_weight(const Operand& weight, const PackedFormat& format,
                               std::byte* scratch, FunctionRef<std::byte*, WeightTraits&> pack);

// When the copies that no model owns exceed the budget, the least recently used are evicted.
void set_weight_cache_budget(int64_t bytes);
// The next two functions also count and free the packed weights that models own.
int64_t weight_cache_bytes();
void clear_weight_cache();

}  // namespace tenon
