#pragma once

#include <memory>

#include "kernel/kernel.h"

namespace tenon {

// What a packer learnt of the values while it had them at hand.
struct WeightTraits {
  bool non_finite = false;
  bool denormal = false;
};

// A weight in the order in which a kernel reads it.
struct PackedWeight {
  const std::byte* data = nullptr;
  WeightTraits traits;
  // Keeps a cached copy alive while it is in use.
  std::shared_ptr<const Block> owner;
};

// One way to pack weights of one layout. Kernels whose forms are equal share their packed copies.
struct PackedForm {
  // `order` holds numbers that tell this packing from every other one of the `packer`.
  PackedForm(const Layout& source, std::string_view packer, const Dims& order, int64_t bytes);

  std::string key;
  int64_t bytes;
};

// `weight` packed in `form`. Unless the cache has a current copy, `pack(to, traits)` makes one:
// for the cache, or in `scratch` (of `form.bytes`) if the weight is a temporary, is shared with
// another library, or has changed since it was last seen, as it does at each step of training.
PackedWeight packed_weight(const Operand& weight, const PackedForm& form, std::byte* scratch,
                           Callback<std::byte*, WeightTraits&> pack);

// Beyond the budget, the copies that were used least recently go first.
void set_weight_cache_budget(int64_t bytes);
int64_t weight_cache_bytes();
void clear_weight_cache();

}  // namespace tenon
