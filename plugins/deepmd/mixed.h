// Definitions that the shape rules of the mixed layout's ops share with their kernels.
//
// In the mixed layout a slot holds a neighbour of any type. `neighbour_types` is negative in an
// empty slot, and `atom_types` has the type of each row's centre atom.
#pragma once

#include "embedding.h"

namespace deepmd {

// A row of env has the four columns of the environment matrix, then the slot's weight w.
constexpr int kMixedColumns = 5;

// The indices of the inputs. Each op's own inputs follow these.
enum { kNeighbourTypes = kCounts, kAtomTypes = kWeights + 1, kFirstOwnInput };
enum { kAttentionGrad = kFirstOwnInput, kAttentionKept, kAttentionDirection };
enum {
  kGatedPieces = kFirstOwnInput,
  kGatedGrad,
  kGatedDirection,
  kGatedTranspose = kGatedDirection
};
enum { kGatedBounds = kFirstOwnInput, kTableGates, kGatedTableGrad };

// Fails the call unless `type` is below `types`, and is not negative. Returns whether it is valid.
inline bool check_type(const tenon_call* call, int32_t type, int64_t types) {
  if (type >= 0 && type < types) return true;
  call->fail(call, "an atom has the type %d, and the model has %lld types. Use 0 to %lld.", type,
             static_cast<long long>(types), static_cast<long long>(types - 1));
  return false;
}

// The attributes that say how a pair of types modifies an embedding.
struct PairAttributes {
  static constexpr int kCount = 4;

  explicit PairAttributes(const tenon_attribute* attributes)
      : types(attributes[0].integer),
        one_side(attributes[1].integer),
        gated(attributes[2].integer),
        smooth(attributes[3].integer) {}

  int64_t pairs() const { return (one_side ? 1 : types) * (types + 1); }

  // Returns the index of the centre type's first pair. An empty slot has the last.
  int64_t first_pair(int64_t centre) const { return one_side ? 0 : centre * (types + 1); }

  int64_t types;
  bool one_side, gated, smooth;
};

// The attributes of embed_gated_series and embed_gated_table.
struct GatedAttributes : PairAttributes {
  explicit GatedAttributes(const tenon_attribute* attributes)
      : PairAttributes(attributes + 2), width(attributes[1].integer) {}

  int64_t width;
};

// The attributes of embed_attention.
struct AttentionAttributes : PairAttributes {
  // The projections of one layer, in the order of their weights.
  enum { kKey, kQuery, kLength, kValue, kProjections };

  explicit AttentionAttributes(const tenon_attribute* attributes)
      : AttentionAttributes(attributes, attributes + 4 + PairAttributes::kCount) {}

  int64_t outputs(int projection) const {
    return projection == kValue ? net.width() : projections[projection];
  }

  // The width of a row of the pair table: a gate, or a bias for the net's first layer.
  int64_t pair_width() const { return gated ? net.width() : net.widths[0]; }

  int64_t layer_weights() const {
    const int64_t width = net.width();
    return (width + 1) * (sum(projections) + width) + 3 * width;
  }

  int64_t weights() const {
    return pairs() * pair_width() + net.weights() + layers * layer_weights();
  }

  int64_t slots() const { return sum(net.sel); }

  // The number of rows of `kept` for one layer: the projections, the scores and the attended
  // values.
  int64_t kept_rows() const { return sum(projections) + slots() + 2 * net.width(); }

  NetAttributes net;
  int64_t layers;
  Integers projections;
  bool normalize, angular, hollow;
  double scale, shift, min_length, epsilon;
  int64_t kept_width;

 private:
  AttentionAttributes(const tenon_attribute* all, const tenon_attribute* own)
      : PairAttributes(all + 4),
        net(all),
        layers(own[0].integer),
        projections(integers(own[1])),
        normalize(own[2].integer),
        angular(own[3].integer),
        hollow(own[4].integer),
        scale(own[5].real),
        shift(own[6].real),
        min_length(own[7].real),
        epsilon(own[8].real),
        kept_width(own[9].integer) {}
};

}  // namespace deepmd
