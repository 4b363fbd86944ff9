// Lists the slots of one atom in the mixed layout that a kernel has to evaluate.
#pragma once

#include "../mixed.h"

namespace deepmd {
namespace {

struct UsedSlot {
  // The slot's index in env, counted through all rows, and the index of its pair of types.
  int64_t index, pair;
  // The number of slots that it counts for.
  int64_t multiplicity;
};

// The empty slots of an atom are identical, so only the first is used, and it counts for them all.
class UsedSlots {
 public:
  UsedSlots(const tenon_call* call, PairAttributes attributes, ScratchAllocator& allocator)
      : call_(call),
        attributes_(attributes),
        slots_(call->inputs[kEnv].shape[1]),
        unit_share_(1.0 / slots_),
        used_(allocator.take<UsedSlot>(slots_)),
        offsets_(allocator.take<int64_t>(attributes.types + 1)) {}

  // Returns the used slots of a row, sorted by pair. If a type is out of range, the call fails and
  // the result is empty.
  std::span<const UsedSlot> of_row(int64_t row) const {
    const int32_t centre = input<int32_t>(call_, kAtomTypes)[row];
    const int32_t* types = input<int32_t>(call_, kNeighbourTypes) + row * slots_;
    if (!check_type(call_, centre, attributes_.types)) return {};
    std::fill_n(offsets_, attributes_.types + 1, 0);
    for (int64_t slot = 0; slot < slots_; ++slot) {
      if (types[slot] < 0) continue;
      if (!check_type(call_, types[slot], attributes_.types)) return {};
      ++offsets_[types[slot] + 1];
    }
    std::partial_sum(offsets_, offsets_ + attributes_.types + 1, offsets_);
    const int64_t filled = offsets_[attributes_.types], first_pair = attributes_.first_pair(centre);
    int64_t count = filled;
    for (int64_t slot = 0; slot < slots_; ++slot) {
      if (types[slot] >= 0) {
        used_[offsets_[types[slot]]++] = {row * slots_ + slot, first_pair + types[slot], 1};
      } else if (count == filled) {
        used_[count++] = {row * slots_ + slot, first_pair + attributes_.types, slots_ - filled};
      }
    }
    return {used_, static_cast<size_t>(count)};
  }

  int64_t slots() const { return slots_; }

  // Returns a slot's weight in the mean over slots.
  double share(const UsedSlot& slot) const { return slot.multiplicity * unit_share_; }

 private:
  const tenon_call* call_;
  PairAttributes attributes_;
  int64_t slots_;
  double unit_share_;
  UsedSlot* used_;
  int64_t* offsets_;
};

// Calls `body` with the slots of each pair in turn.
template <class Body>
void for_pairs(std::span<const UsedSlot> slots, Body body) {
  for (size_t first = 0, last = 0; first < slots.size(); first = last) {
    while (last < slots.size() && slots[last].pair == slots[first].pair) ++last;
    body(slots.subspan(first, last - first));
  }
}

}  // namespace
}  // namespace deepmd
