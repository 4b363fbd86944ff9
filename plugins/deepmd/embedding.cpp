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
//   coefficients (count, 16, width)   of the powers 0 to 15 of u, which runs from -1 to 1 on a
//   piece pieces (count, 3)                 neighbour type, lower bound, upper bound; sorted in
//   that order transpose (count, width, 16)      the coefficients again, for embed_series_gradient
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
#include "embedding.h"

#include <cstdlib>

#include "ops.h"

namespace deepmd {
namespace {

const char* isa_variable() {
  const char* value = std::getenv("TENON_ISA");
  return value ? value : "";
}

// Returns the kernels of the widest instruction set that the CPU and TENON_ISA allow.
const KernelTable* choose_kernels() {
  [[maybe_unused]] const std::string_view max_isa = isa_variable();
#if defined(__x86_64__)
  if (max_isa != "baseline" && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("bmi2")) {
    const bool has_avx512 = max_isa != "avx2" && __builtin_cpu_supports("avx512dq") &&
                            __builtin_cpu_supports("avx512bw") &&
                            __builtin_cpu_supports("avx512vl");
    return has_avx512 ? &avx512_kernels : &avx2_kernels;
  }
#endif
  return &baseline_kernels;
}

const KernelTable* const kernels = choose_kernels();

constexpr int64_t kMaxWidth = 1 << 16;

bool check_layers(const ShapeRule& rule, const NetAttributes& attributes) {
  const auto& [sel, widths, skips, activation] = attributes;
  const bool has_layers = !widths.empty() && widths.size() <= kMaxLayers;
  if (!rule.require(has_layers && skips.size() == widths.size(),
                    "got %zu widths and %zu skips. Give one of each for 1 to %d layers.",
                    widths.size(), skips.size(), kMaxLayers)) {
    return false;
  }
  long long inputs = 1;
  for (size_t i = 0; i < widths.size(); ++i) {
    const long long outputs = widths[i];
    if (!rule.require(outputs >= 1 && outputs <= kMaxWidth,
                      "layer %zu has the width %lld. Use 1 to 2^16.", i, outputs)) {
      return false;
    }
    if (!rule.require(!skips[i] || outputs == inputs || outputs == 2 * inputs,
                      "layer %zu has a skip connection from %lld inputs to %lld outputs. Keep or "
                      "double the width, or remove the skip.",
                      i, inputs, outputs)) {
      return false;
    }
    inputs = outputs;
  }
  return true;
}

// The sizes that all the embedding ops share. The constructor also checks env and counts.
struct CommonSizes {
  CommonSizes(const ShapeRule& rule, int64_t columns)
      : dtype(rule.float_dtype(kEnv)), rows(rule.size(kEnv, 0)) {
    const Integers sel = rule.sel(0);
    const int64_t lanes = 8 * kRowBytes / (dtype.bits == 32 ? 32 : 64);
    types = rule(std::ssize(sel));
    slots = rule(sum(sel));
    four = rule(4);
    width = rule(columns);
    padded = rule((columns + lanes - 1) / lanes * lanes);
    if (!kernels) {
      rule.require(false,
                   "this build has no kernels for this CPU with TENON_ISA='%s'. Rebuild Tenon for "
                   "all instruction sets.",
                   isa_variable());
    }
    rule.input(kEnv, "env", dtype, {rows, slots, four});
    rule.input(kCounts, "counts", kInt32, {rows, types});
  }

  DLDataType dtype;
  tenon_size rows, types, slots, four, width, padded;
};

void declare_outputs(const ShapeRule& rule, EmbedMode mode, DLDataType dtype, ShapeRule::Sizes env,
                     ShapeRule::Sizes weights, ShapeRule::Sizes result) {
  rule.output(0, dtype,
              mode == EmbedMode::value      ? result
              : mode == EmbedMode::gradient ? env
                                            : weights);
  if (mode == EmbedMode::second) rule.output(1, dtype, result);
}

template <EmbedMode mode>
int net_shape(tenon_rule* raw_rule) {
  const ShapeRule rule(raw_rule);
  const NetAttributes attributes(raw_rule->attributes);
  rule.require(
      attributes.activation <= Activation::silu,
      "the activation is %s. Use none, tanh, relu, relu6, softplus, sigmoid, gelu or silu.",
      raw_rule->attributes[3].text);
  if (!check_layers(rule, attributes)) {
    return TENON_ERROR_ARGUMENT;
  }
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

bool check_width(const ShapeRule& rule, long long width) {
  return rule.require(width > 0 && width <= kMaxWidth, "width is %lld. Use 1 to 2^16.", width);
}

template <EmbedMode mode>
int series_shape(tenon_rule* raw_rule) {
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

template <EmbedMode mode>
int table_shape(tenon_rule* raw_rule) {
  const ShapeRule rule(raw_rule);
  const int64_t columns = raw_rule->attributes[1].integer;
  if (!check_width(rule, columns)) return TENON_ERROR_ARGUMENT;
  const auto [dtype, rows, types, slots, four, width, padded] = CommonSizes(rule, columns);
  const tenon_size intervals = rule.size(kTable, 1);
  raw_rule->require_at_least(raw_rule, intervals, rule(1), "the table's intervals");
  rule.input(kTable, "table", dtype, {types, intervals, rule(6), padded});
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
constexpr tenon_attribute kTableAttributes[]{required("sel", TENON_INTEGERS),
                                             required("width", TENON_INTEGER)};

template <Kernel KernelTable::* kernel, EmbedMode mode>
constexpr tenon_op with_kernel(tenon_op op) {
  op.kernel = [](const tenon_call* call) { return (kernels->*kernel).run(call, mode); };
  op.scratch_bytes = [](const tenon_call* call) {
    return (kernels->*kernel).scratch_bytes(call, mode);
  };
  return op;
}

template <EmbedMode mode>
constexpr tenon_op net_op(const char* name, const char* inputs, const char* outputs) {
  return with_kernel<&KernelTable::nets, mode>(
      {name, 1, inputs, outputs, kNetAttributes, 5, net_shape<mode>});
}

template <EmbedMode mode>
constexpr tenon_op series_op(const char* name, const char* inputs, const char* outputs) {
  return with_kernel<&KernelTable::series, mode>(
      {name, 1, inputs, outputs, kTableAttributes, 2, series_shape<mode>});
}

constexpr tenon_op kOps[]{
    net_op<EmbedMode::value>("embed", "env counts weights", "result kept"),
    net_op<EmbedMode::gradient>("embed_gradient", "env counts weights grad kept", "of_env"),
    net_op<EmbedMode::weight_gradient>("embed_weight_gradient", "env counts weights grad",
                                       "of_weights"),
    net_op<EmbedMode::second>("embed_second", "env counts weights grad direction",
                              "of_weights of_grad"),
    series_op<EmbedMode::value>("embed_series", "env counts coefficients pieces", "result"),
    series_op<EmbedMode::gradient>("embed_series_gradient",
                                   "env counts coefficients pieces grad transpose", "of_env"),
    series_op<EmbedMode::weight_gradient>("embed_series_weight_gradient",
                                          "env counts coefficients pieces grad", "of_coefficients"),
    series_op<EmbedMode::second>("embed_series_second",
                                 "env counts coefficients pieces grad direction",
                                 "of_coefficients of_grad"),
    with_kernel<&KernelTable::table, EmbedMode::value>(
        {"embed_table", 1, "env counts table bounds", "result", kTableAttributes, 2,
         table_shape<EmbedMode::value>, nullptr, nullptr, nullptr, "embed_table_gradient",
         "env counts table bounds grad:result", "env"}),
    with_kernel<&KernelTable::table, EmbedMode::gradient>(
        {"embed_table_gradient", 1, "env counts table bounds grad", "of_env", kTableAttributes, 2,
         table_shape<EmbedMode::gradient>})};

}  // namespace

std::span<const tenon_op> embedding_ops() { return kOps; }

}  // namespace deepmd
