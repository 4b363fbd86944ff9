// Shape rules and registration of the embedding ops. Their kernels are in vector/.
//
// `embed` evaluates the embedding nets, fused with the mean over neighbours.
//
//   env (rows, slots, 4), counts (rows, types), weights (types, weights of one net)
//   result (rows, 4, width)             the mean over slots of outer(env, net(env[0]))
//   kept (rows, slots, 2, kept_width)   each net output and its derivative, for embed_gradient
//
// The empty slots of a section are identical, so only the first is evaluated, and `kept` holds
// zeros for the others. A net has one input, so its derivative is computed in forward mode.
//
// `grad` is the gradient of `result`, and `direction` is the gradient of embed_gradient's output.
//
//   embed_gradient          returns the gradient of env
//   embed_weight_gradient   returns the gradient of the weights
//   embed_second            differentiates embed_gradient with respect to the weights and grad
//
// `embed_series` computes the same result from Tenon's own tables, which are piecewise power
// series. It has the same three gradient ops, with the coefficients as the weights.
//
//   coefficients (count, 16, width)   of the powers 0 to 15 of u, which spans [-1, 1] on a piece
//   pieces (count, 3)                 neighbour type, lower bound, upper bound; sorted by those
//   transpose (count, width, 16)      the coefficients again, for embed_series_gradient
//
// A slot belongs to the last piece of its type that starts at or below env[0], or to the first
// piece if none does. Beyond a piece's bounds, the value and the derivative are those at the bound.
//
// `embed_table` and its gradient compute the result from the tables of a compressed DeePMD-kit
// model, which are extrapolated linearly outside their range.
//
//   table (types, intervals, 6, width)   the coefficients of the powers 0 to 5
//   bounds (types, 6)                    lower, upper, limit, fine, coarse, number of intervals
//
// The width of `kept`, `coefficients`, `transpose` and `table` is padded to a multiple of 64 bytes.
#include "embedding_rules.h"
#include "ops.h"

namespace deepmd {
namespace {

int net_shape(tenon_rule* raw_rule, EmbedMode mode) {
  const ShapeRule rule(raw_rule);
  const NetAttributes attributes(raw_rule->attributes);
  if (!check_net(rule, raw_rule->attributes)) return TENON_ERROR_ARGUMENT;
  const auto [dtype, rows, types, slots, four, width, padded] =
      CommonSizes(rule, attributes.width());
  const ShapeRule::Sizes env{rows, slots, four}, weights{types, rule(attributes.weights())};
  const ShapeRule::Sizes result{rows, four, width}, kept{rows, slots, rule(2), padded};
  raw_rule->require_equal(raw_rule, rule(raw_rule->attributes[4].integer), padded, "kept_width");
  rule.input(kWeights, "weights", dtype, weights);
  if (mode != EmbedMode::value) rule.input(kGrad, "grad", dtype, result);
  if (mode == EmbedMode::gradient) rule.input(kKept, "kept", dtype, kept);
  if (mode == EmbedMode::value) rule.output(1, dtype, kept);
  if (mode == EmbedMode::second) rule.input(kDirection, "direction", dtype, env);
  declare_outputs(rule, mode, dtype, env, weights, result);
  return TENON_OK;
}

int series_shape(tenon_rule* raw_rule, EmbedMode mode) {
  const ShapeRule rule(raw_rule);
  const int64_t columns = raw_rule->attributes[1].integer;
  if (!check_width(rule, columns)) return TENON_ERROR_ARGUMENT;
  const auto [dtype, rows, types, slots, four, width, padded] = CommonSizes(rule, columns);
  const tenon_size count = rule.size(kPieces, 0), terms = rule(kTerms);
  const ShapeRule::Sizes env{rows, slots, four}, result{rows, four, width};
  const ShapeRule::Sizes coefficients{count, terms, padded};
  rule.input(kPieces, "pieces", kFloat64, {count, rule(3)});
  rule.input(kWeights, "coefficients", dtype, coefficients);
  if (mode != EmbedMode::value) rule.input(kSeriesGrad, "grad", dtype, result);
  if (mode == EmbedMode::gradient)
    rule.input(kTranspose, "transpose", dtype, {count, padded, terms});
  if (mode == EmbedMode::second) rule.input(kSeriesDirection, "direction", dtype, env);
  declare_outputs(rule, mode, dtype, env, coefficients, result);
  return TENON_OK;
}

int table_shape(tenon_rule* raw_rule, EmbedMode mode) {
  const ShapeRule rule(raw_rule);
  const int64_t columns = raw_rule->attributes[1].integer;
  if (!check_width(rule, columns)) return TENON_ERROR_ARGUMENT;
  const auto [dtype, rows, types, slots, four, width, padded] = CommonSizes(rule, columns);
  check_table(rule, dtype, types, padded);
  rule.input(kBounds, "bounds", kFloat64, {types, rule(6)});
  const ShapeRule::Sizes env{rows, slots, four}, result{rows, four, width};
  if (mode == EmbedMode::gradient) rule.input(kTableGrad, "grad", dtype, result);
  rule.output(0, dtype, mode == EmbedMode::value ? result : env);
  return TENON_OK;
}

constexpr tenon_attribute kNetAttributes[]{
    required("sel", TENON_INTEGERS), required("widths", TENON_INTEGERS),
    required("skips", TENON_INTEGERS), required("activation", TENON_TEXT),
    required("kept_width", TENON_INTEGER)};

using NetOps = OpFamily<&KernelTable::nets, net_shape, kNetAttributes>;
using SeriesOps = OpFamily<&KernelTable::series, series_shape, kTableAttributes>;
using TableOps = OpFamily<&KernelTable::table, table_shape, kTableAttributes>;

}  // namespace

std::span<const tenon_op> embedding_ops() {
  using enum EmbedMode;
  static constexpr tenon_op kOps[]{
      NetOps::op<value>("embed", "env counts weights", "result kept"),
      NetOps::op<gradient>("embed_gradient", "env counts weights grad kept", "of_env"),
      NetOps::op<weight_gradient>("embed_weight_gradient", "env counts weights grad", "of_weights"),
      NetOps::op<second>("embed_second", "env counts weights grad direction", "of_weights of_grad"),
      SeriesOps::op<value>("embed_series", "env counts coefficients pieces", "result"),
      SeriesOps::op<gradient>("embed_series_gradient",
                              "env counts coefficients pieces grad transpose", "of_env"),
      SeriesOps::op<weight_gradient>("embed_series_weight_gradient",
                                     "env counts coefficients pieces grad", "of_coefficients"),
      SeriesOps::op<second>("embed_series_second", "env counts coefficients pieces grad direction",
                            "of_coefficients of_grad"),
      with_gradient(TableOps::op<value>("embed_table", "env counts table bounds", "result"),
                    "embed_table_gradient", "env counts table bounds grad:result", "env"),
      TableOps::op<gradient>("embed_table_gradient", "env counts table bounds grad", "of_env")};
  return kOps;
}

}  // namespace deepmd
