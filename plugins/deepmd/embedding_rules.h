// The choice of kernels and the parts of shape rules that all the embedding ops share.
#pragma once

#include <cstdlib>

#include "embedding.h"

namespace deepmd {

inline const char* isa_variable() {
  const char* value = std::getenv("TENON_ISA");
  return value ? value : "";
}

// Returns the kernels of the widest instruction set that the CPU and TENON_ISA allow.
inline const KernelTable* choose_kernels() {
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

inline const KernelTable* const kernels = choose_kernels();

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

inline void check_kernels(const ShapeRule& rule) {
  rule.require(kernels != nullptr,
               "this build has no kernels for this CPU with TENON_ISA='%s'. Rebuild Tenon for all "
               "instruction sets.",
               isa_variable());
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

template <Kernel KernelTable::* kernel, EmbedMode mode>
constexpr tenon_op with_kernel(tenon_op op) {
  op.kernel = [](const tenon_call* call) { return (kernels->*kernel).run(call, mode); };
  op.scratch_bytes = [](const tenon_call* call) {
    return (kernels->*kernel).scratch_bytes(call, mode);
  };
  return op;
}

}  // namespace deepmd
