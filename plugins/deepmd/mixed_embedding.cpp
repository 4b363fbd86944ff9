// Shape rules and registration of the embedding ops of DPA-1, which take the mixed layout. Their
// kernels are in vector/.
//
// Each computes an embedding G for each slot, and returns the mean over slots of outer(R, G).
//
//   env (rows, slots, 5)   R, then the weight w, from prod_env_mat_mixed
//   neighbour_types (rows, slots), atom_types (rows)
//   result (rows, 4, width)
//
// An atom's empty slots are identical, so only the first is read, and it counts for them all. A
// slot's *pair* is centre * (types + 1) + neighbour, or with `one_side` only the neighbour. An
// empty slot has the neighbour type `types`. If the op is `gated`, G = f(R[0]) (1 + w gate[pair]),
// with one function f. Unless the op is `smooth`, that w is taken as 1.
//
// `embed_gated_series` takes f from series, as embed_series does, and has the same gradient ops. If
// it is not gated, each pair has its own series, whose index is the first column of `pieces`. If it
// is smooth, it takes the w of an empty slot as 0.
//
//   weights (16 count + pairs, width)   the rows of the coefficients, then any gates
//
// `embed_gated_table` takes f from one table of a compressed model, as embed_table does.
//
//   gates (pairs, width)
//
// The width of those two inputs is padded to a multiple of 64 bytes.
//
// `embed_attention` runs the embedding net, and then `layers` attention layers, which may be none.
// It has the same three gradient ops as `embed`. `weights` is one vector, which holds in order:
//
//   a row for each pair: its gate or, if the op is not gated, an addend to the net's first bias
//   the net, as `embed` takes it
//   for each attention layer: the matrices K, Q, L and V, then the vectors bias, gamma and beta
//
// Each matrix has width + 1 rows, of which the last is a bias. `projections` gives the numbers of
// columns of K, Q and L, and V has `width` columns. With k, q, l and v the projections of G:
//
//   k /= |k|, q /= |q|, v /= |l|                   if `normalize`; |x| is at least `min_length`
//   S[i, j] = scale q[i] . k[j] + shift            the columns that only q has are left out
//   A = softmax over j of S[i, j] w[i] w[j]        without the j with w[j] = 0, unless `smooth`
//   A[i, j] *= w[i] w[j]
//   A[i, j] *= u[i] . u[j]                         if `angular`; u = R[1:] / |R[1:]|
//   A[i, i] = 0                                    if `hollow`
//   G = layer_norm(G + A v + bias) gamma + beta
//
// So V is the value projection times the output projection, and l is any vector as long as the
// value. The kernels skip the zeros of triangular matrices.
//
//   kept (rows, layers, kept_rows, kept_width)   the results of the GEMMs, for the gradient ops
//
// Its rows are k, q, l and v before they are normalised, then q . k for each key, then A v. Its
// columns, and those keys, are the filled slots in order of their type, then the first empty slot,
// then zeros. `kept_width` is the number of slots padded to 64 bytes, or 0 to compute all that
// again.
#include "embedding_rules.h"
#include "mixed.h"
#include "ops.h"

namespace deepmd {
namespace {

constexpr long long kMaxTypes = 1 << 12;
// Attention needs scratch memory in proportion to the square of this number.
constexpr long long kMaxAttentionSlots = 2048;

// The sizes that these ops share. The constructor also checks env and the types.
struct MixedSizes {
  MixedSizes(const ShapeRule& rule, int64_t columns)
      : dtype(rule.float_dtype(kEnv)),
        rows(rule.size(kEnv, 0)),
        slots(rule(sum(rule.sel(0)))),
        width(rule(columns)),
        padded(rule(padded_width(columns, dtype))) {
    check_kernels(rule);
    rule.input(kEnv, "env", dtype, {rows, slots, rule(kMixedColumns)});
    rule.input(kNeighbourTypes, "neighbour_types", kInt32, {rows, slots});
    rule.input(kAtomTypes, "atom_types", kInt32, {rows});
  }

  DLDataType dtype;
  tenon_size rows, slots, width, padded;
};

bool check_types(const ShapeRule& rule, long long types) {
  return rule.require(types >= 1 && types <= kMaxTypes, "types is %lld. Use 1 to %lld.", types,
                      kMaxTypes);
}

bool check_attention(const ShapeRule& rule, const AttentionAttributes& attributes) {
  const Integers sizes = attributes.projections;
  const long long layers = attributes.layers, slots = sum(rule.sel(0));
  const auto is_valid = [](int64_t size) { return size >= 0 && size <= kMaxWidth; };
  return rule.require(layers >= 0 && layers <= kMaxLayers, "layers is %lld. Use 0 to %d.", layers,
                      kMaxLayers) &&
         rule.require(layers == 0 || slots <= kMaxAttentionSlots,
                      "there are %lld slots. Use at most %lld with attention.", slots,
                      kMaxAttentionSlots) &&
         rule.require(
             sizes.size() == 3 && std::ranges::all_of(sizes, is_valid) && sizes[0] <= sizes[1],
             "the %zu projections are not valid. Give three widths from 0 to 2^16, of which the "
             "second is at least the first.",
             sizes.size());
}

int attention_shape(tenon_rule* raw_rule, EmbedMode mode) {
  const ShapeRule rule(raw_rule);
  const AttentionAttributes attributes(raw_rule->attributes);
  if (!check_net(rule, raw_rule->attributes) || !check_types(rule, attributes.types) ||
      !check_attention(rule, attributes)) {
    return TENON_ERROR_ARGUMENT;
  }
  const auto [dtype, rows, slots, width, padded] = MixedSizes(rule, attributes.net.width());
  const ShapeRule::Sizes env{rows, slots, rule(kMixedColumns)}, result{rows, rule(4), width};
  const ShapeRule::Sizes weights{rule(attributes.weights())};
  rule.input(kWeights, "weights", dtype, weights);
  const long long kept_width = attributes.kept_width,
                  full = padded_width(attributes.slots(), dtype);
  if (!rule.require(kept_width == 0 || kept_width == full, "kept_width is %lld. Use 0 or %lld.",
                    kept_width, full)) {
    return TENON_ERROR_ARGUMENT;
  }
  const ShapeRule::Sizes kept{rows, rule(attributes.layers), rule(attributes.kept_rows()),
                              rule(kept_width)};
  if (mode == EmbedMode::value) {
    rule.output(1, dtype, kept);
  } else {
    rule.input(kAttentionGrad, "grad", dtype, result);
    rule.input(kAttentionKept, "kept", dtype, kept);
  }
  if (mode == EmbedMode::second) rule.input(kAttentionDirection, "direction", dtype, env);
  declare_outputs(rule, mode, dtype, env, weights, result);
  return TENON_OK;
}

int gated_series_shape(tenon_rule* raw_rule, EmbedMode mode) {
  const ShapeRule rule(raw_rule);
  const GatedAttributes attributes(raw_rule->attributes);
  if (!check_width(rule, attributes.width) || !check_types(rule, attributes.types)) {
    return TENON_ERROR_ARGUMENT;
  }
  const auto [dtype, rows, slots, width, padded] = MixedSizes(rule, attributes.width);
  const tenon_size count = rule.size(kGatedPieces, 0), terms = rule(kTerms);
  const tenon_size gates = rule(attributes.gated ? attributes.pairs() : 0);
  const ShapeRule::Sizes env{rows, slots, rule(kMixedColumns)}, result{rows, rule(4), width};
  const ShapeRule::Sizes weights{
      raw_rule->add(raw_rule, raw_rule->multiply(raw_rule, count, terms), gates), padded};
  rule.input(kGatedPieces, "pieces", kFloat64, {count, rule(3)});
  rule.input(kWeights, "weights", dtype, weights);
  if (mode != EmbedMode::value) rule.input(kGatedGrad, "grad", dtype, result);
  if (mode == EmbedMode::gradient) {
    rule.input(kGatedTranspose, "transpose", dtype, {count, padded, terms});
  }
  if (mode == EmbedMode::second) rule.input(kGatedDirection, "direction", dtype, env);
  declare_outputs(rule, mode, dtype, env, weights, result);
  return TENON_OK;
}

int gated_table_shape(tenon_rule* raw_rule, EmbedMode mode) {
  const ShapeRule rule(raw_rule);
  const GatedAttributes attributes(raw_rule->attributes);
  if (!check_width(rule, attributes.width) || !check_types(rule, attributes.types)) {
    return TENON_ERROR_ARGUMENT;
  }
  rule.require(attributes.gated, "gated is %d, and a table needs gates. Use 1.", 0);
  const auto [dtype, rows, slots, width, padded] = MixedSizes(rule, attributes.width);
  const ShapeRule::Sizes env{rows, slots, rule(kMixedColumns)}, result{rows, rule(4), width};
  check_table(rule, dtype, rule(1), padded);
  rule.input(kGatedBounds, "bounds", kFloat64, {rule(1), rule(6)});
  rule.input(kTableGates, "gates", dtype, {rule(attributes.pairs()), padded});
  if (mode == EmbedMode::gradient) rule.input(kGatedTableGrad, "grad", dtype, result);
  rule.output(0, dtype, mode == EmbedMode::value ? result : env);
  return TENON_OK;
}

constexpr tenon_attribute kAttentionAttributes[]{
    required("sel", TENON_INTEGERS),      required("widths", TENON_INTEGERS),
    required("skips", TENON_INTEGERS),    required("activation", TENON_TEXT),
    required("types", TENON_INTEGER),     required("one_side", TENON_INTEGER),
    required("gated", TENON_INTEGER),     required("smooth", TENON_INTEGER),
    required("layers", TENON_INTEGER),    required("projections", TENON_INTEGERS),
    required("normalize", TENON_INTEGER), required("angular", TENON_INTEGER),
    required("hollow", TENON_INTEGER),    required("scale", TENON_REAL),
    required("shift", TENON_REAL),        required("min_length", TENON_REAL),
    required("epsilon", TENON_REAL),      required("kept_width", TENON_INTEGER)};
constexpr tenon_attribute kGatedAttributes[]{
    required("sel", TENON_INTEGERS),  required("width", TENON_INTEGER),
    required("types", TENON_INTEGER), required("one_side", TENON_INTEGER),
    required("gated", TENON_INTEGER), required("smooth", TENON_INTEGER)};

using AttentionOps = OpFamily<&KernelTable::attention, attention_shape, kAttentionAttributes>;
using GatedSeriesOps = OpFamily<&KernelTable::gated_series, gated_series_shape, kGatedAttributes>;
using GatedTableOps = OpFamily<&KernelTable::gated_table, gated_table_shape, kGatedAttributes>;

}  // namespace

std::span<const tenon_op> mixed_embedding_ops() {
  using enum EmbedMode;
  static constexpr tenon_op kOps[]{
      AttentionOps::op<value>("embed_attention", "env neighbour_types weights atom_types",
                              "result kept"),
      AttentionOps::op<gradient>("embed_attention_gradient",
                                 "env neighbour_types weights atom_types grad kept", "of_env"),
      AttentionOps::op<weight_gradient>("embed_attention_weight_gradient",
                                        "env neighbour_types weights atom_types grad kept",
                                        "of_weights"),
      AttentionOps::op<second>("embed_attention_second",
                               "env neighbour_types weights atom_types grad kept direction",
                               "of_weights of_grad"),
      GatedSeriesOps::op<value>("embed_gated_series",
                                "env neighbour_types weights atom_types pieces", "result"),
      GatedSeriesOps::op<gradient>("embed_gated_series_gradient",
                                   "env neighbour_types weights atom_types pieces grad transpose",
                                   "of_env"),
      GatedSeriesOps::op<weight_gradient>("embed_gated_series_weight_gradient",
                                          "env neighbour_types weights atom_types pieces grad",
                                          "of_weights"),
      GatedSeriesOps::op<second>("embed_gated_series_second",
                                 "env neighbour_types weights atom_types pieces grad direction",
                                 "of_weights of_grad"),
      with_gradient(
          GatedTableOps::op<value>("embed_gated_table",
                                   "env neighbour_types table atom_types bounds gates", "result"),
          "embed_gated_table_gradient",
          "env neighbour_types table atom_types bounds gates grad:result", "env"),
      GatedTableOps::op<gradient>("embed_gated_table_gradient",
                                  "env neighbour_types table atom_types bounds gates grad",
                                  "of_env")};
  return kOps;
}

}  // namespace deepmd
