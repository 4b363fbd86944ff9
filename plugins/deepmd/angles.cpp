// Shape rules and registration of the se_e3 ops. Their kernels are in vector/angles.h.
//
// `embed_angles` evaluates a net for each pair of neighbour types a <= b, in the order (0, 0),
// (0, 1), ..., (1, 1), .... Let u be the last three columns of env, and x = u[j] . u[k] for a slot
// j of type a and a slot k of type b.
//
//   env (rows, slots, 4), counts (rows, types), weights (pairs, weights of one net)
//   result (rows, width)   the sum over (a, b) of the mean over (j, k) of x net(x)
//
// The first empty slot of a section stands for all of them. A slot whose u is zero counts as a
// constant, since it is empty, excluded or beyond the cutoff.
//
// `embed_angles_series` and `embed_angles_table` compute the same from series or from the tables of
// a compressed model. The gradient ops and the series are like those of embedding.cpp, with a pair
// of types in place of a type. The tables are stored one after another:
//
//   table (intervals, 6, width)   the coefficients of the powers 0 to 5, padded to 64 bytes
//   bounds (pairs, 7)             lower, upper, limit, fine, coarse, first and last interval
#include "embedding_rules.h"
#include "ops.h"

namespace deepmd {
namespace {

enum class Form { nets, series, table };

template <Form form>
int angle_shape(tenon_rule* raw_rule, EmbedMode mode) {
  const ShapeRule rule(raw_rule);
  int64_t columns = 0, weights = 0;
  if constexpr (form == Form::nets) {
    const NetAttributes attributes(raw_rule->attributes);
    if (!check_net(rule, raw_rule->attributes)) return TENON_ERROR_ARGUMENT;
    columns = attributes.width();
    weights = attributes.weights();
  } else {
    columns = raw_rule->attributes[1].integer;
    if (!check_width(rule, columns)) return TENON_ERROR_ARGUMENT;
  }
  const auto [dtype, rows, types, slots, four, width, padded] = CommonSizes(rule, columns);
  const int64_t num_types = raw_rule->attributes[0].count;
  const tenon_size pairs = rule(num_types * (num_types + 1) / 2), count = rule.size(kWeights, 0);
  const ShapeRule::Sizes env{rows, slots, four}, result{rows, width};
  const ShapeRule::Sizes nets{pairs, rule(weights)}, coefficients{count, rule(kTerms), padded};
  if constexpr (form == Form::nets) {
    rule.input(kWeights, "weights", dtype, nets);
  } else if constexpr (form == Form::series) {
    rule.input(kWeights, "coefficients", dtype, coefficients);
    rule.input(kPieces, "pieces", kFloat64, {count, rule(3)});
  } else {
    rule.require_at_least(count, rule(1), "the table's intervals");
    rule.input(kTable, "table", dtype, {count, rule(6), padded});
    rule.input(kBounds, "bounds", kFloat64, {pairs, rule(7)});
  }
  const int grad = form == Form::nets ? +kGrad : +kSeriesGrad;
  if (mode != EmbedMode::value) rule.input(grad, "grad", dtype, result);
  if (mode == EmbedMode::second) rule.input(grad + 1, "direction", dtype, env);
  declare_outputs(rule, mode, dtype, env, form == Form::nets ? nets : coefficients, result);
  return TENON_OK;
}

constexpr tenon_attribute kAngleNetAttributes[]{
    required("sel", TENON_INTEGERS), required("widths", TENON_INTEGERS),
    required("skips", TENON_INTEGERS), required("activation", TENON_TEXT)};

using AngleNetOps =
    OpFamily<&KernelTable::angle_nets, angle_shape<Form::nets>, kAngleNetAttributes>;
using AngleSeriesOps =
    OpFamily<&KernelTable::angle_series, angle_shape<Form::series>, kTableAttributes>;
using AngleTableOps =
    OpFamily<&KernelTable::angle_table, angle_shape<Form::table>, kTableAttributes>;

}  // namespace

std::span<const tenon_op> angle_ops() {
  using enum EmbedMode;
  static constexpr tenon_op kOps[]{
      AngleNetOps::op<value>("embed_angles", "env counts weights", "result"),
      AngleNetOps::op<gradient>("embed_angles_gradient", "env counts weights grad", "of_env"),
      AngleNetOps::op<weight_gradient>("embed_angles_weight_gradient", "env counts weights grad",
                                       "of_weights"),
      AngleNetOps::op<second>("embed_angles_second", "env counts weights grad direction",
                              "of_weights of_grad"),
      AngleSeriesOps::op<value>("embed_angles_series", "env counts coefficients pieces", "result"),
      AngleSeriesOps::op<gradient>("embed_angles_series_gradient",
                                   "env counts coefficients pieces grad", "of_env"),
      AngleSeriesOps::op<weight_gradient>("embed_angles_series_weight_gradient",
                                          "env counts coefficients pieces grad", "of_coefficients"),
      AngleSeriesOps::op<second>("embed_angles_series_second",
                                 "env counts coefficients pieces grad direction",
                                 "of_coefficients of_grad"),
      with_gradient(
          AngleTableOps::op<value>("embed_angles_table", "env counts table bounds", "result"),
          "embed_angles_table_gradient", "env counts table bounds grad:result", "env"),
      AngleTableOps::op<gradient>("embed_angles_table_gradient", "env counts table bounds grad",
                                  "of_env")};
  return kOps;
}

}  // namespace deepmd
