// The parts of shape rules and of op registration that all the embedding ops share.
#pragma once

#include "embedding.h"
#include "kernel_choice.h"

namespace deepmd {

constexpr int64_t kMaxWidth = 1 << 16;

inline bool check_net(const ShapeRule& rule, const tenon_attribute* attributes) {
  const auto [sel, widths, skips, activation] = NetAttributes(attributes);
  rule.require(
      activation <= Activation::silu,
      "the activation is %s. Use none, tanh, relu, relu6, softplus, sigmoid, gelu or silu.",
      attributes[3].text);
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

// Rounds a number of columns up to a multiple of kRowBytes.
inline int64_t padded_width(int64_t columns, DLDataType dtype) {
  const int64_t lanes = 8 * kRowBytes / (dtype.bits == 32 ? 32 : 64);
  return (columns + lanes - 1) / lanes * lanes;
}

// The sizes that all the embedding ops share. The constructor also checks env and counts.
struct CommonSizes {
  CommonSizes(const ShapeRule& rule, int64_t columns)
      : dtype(rule.float_dtype(kEnv)), rows(rule.size(kEnv, 0)) {
    const Integers sel = rule.sel(0);
    types = rule(std::ssize(sel));
    slots = rule(sum(sel));
    four = rule(4);
    width = rule(columns);
    padded = rule(padded_width(columns, dtype));
    check_kernels(rule);
    rule.input(kEnv, "env", dtype, {rows, slots, four});
    rule.input(kCounts, "counts", kInt32, {rows, types});
  }

  DLDataType dtype;
  tenon_size rows, types, slots, four, width, padded;
};

inline void declare_outputs(const ShapeRule& rule, EmbedMode mode, DLDataType dtype,
                            ShapeRule::Sizes env, ShapeRule::Sizes weights,
                            ShapeRule::Sizes result) {
  rule.output(0, dtype,
              mode == EmbedMode::value      ? result
              : mode == EmbedMode::gradient ? env
                                            : weights);
  if (mode == EmbedMode::second) rule.output(1, dtype, result);
}

inline bool check_width(const ShapeRule& rule, long long width) {
  return rule.require(width > 0 && width <= kMaxWidth, "width is %lld. Use 1 to 2^16.", width);
}

// Checks the `table` of a compressed model, which holds `tables` tables of equally many intervals.
inline void check_table(const ShapeRule& rule, DLDataType dtype, tenon_size tables,
                        tenon_size padded) {
  const tenon_size intervals = rule.size(kTable, 1);
  rule.require_at_least(intervals, rule(1), "the table's intervals");
  rule.input(kTable, "table", dtype, {tables, intervals, rule(6), padded});
}

// The attributes of the series ops and of the table ops.
constexpr tenon_attribute kTableAttributes[]{required("sel", TENON_INTEGERS),
                                             required("width", TENON_INTEGER)};

// An op and its gradient ops, which share a kernel, a shape rule and their attributes.
template <Kernel KernelTable::* kernel, int (*shape)(tenon_rule*, EmbedMode),
          const auto& attributes>
struct OpFamily {
  template <EmbedMode mode>
  static constexpr tenon_op op(const char* name, const char* inputs, const char* outputs) {
    return {
        .name = name,
        .version = 1,
        .inputs = inputs,
        .outputs = outputs,
        .attributes = attributes,
        .attribute_count = std::ssize(attributes),
        .shape = [](tenon_rule* rule) { return shape(rule, mode); },
        .kernel = [](const tenon_call* call) { return (kernels->*kernel).run(call, mode); },
        .scratch_bytes =
            [](const tenon_call* call) { return (kernels->*kernel).scratch_bytes(call, mode); }};
  }
};

// Returns `op` with a gradient. `tenon_op` documents the three strings.
constexpr tenon_op with_gradient(tenon_op op, const char* name, const char* inputs,
                                 const char* outputs) {
  op.gradient = name;
  op.gradient_inputs = inputs;
  op.gradient_outputs = outputs;
  return op;
}

}  // namespace deepmd
