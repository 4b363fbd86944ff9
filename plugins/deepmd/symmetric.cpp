// symmetric_descriptor computes the descriptor D = T^T T[:, :axis_neuron], without its duplicates.
//
//   mean (rows, 4, width)   T
//   tail (rows, count)      values that follow D, such as a type embedding; it may have no columns
//   result (rows, size)     for each k below axis_neuron, D[k:, k]; then the tail
//
// The first axis_neuron rows of D are a symmetric matrix, so a fitting net needs only one of its
// triangles. That shortens the net's largest GEMM. The kernels are in vector/symmetric.h.
#include "embedding_rules.h"
#include "ops.h"

namespace deepmd {
namespace {

int symmetric_shape(tenon_rule* raw_rule, EmbedMode mode) {
  const ShapeRule rule(raw_rule);
  const long long width = raw_rule->attributes[0].integer, axis = raw_rule->attributes[1].integer;
  if (!check_width(rule, width) ||
      !rule.require(axis >= 1 && axis <= width, "axis_neuron is %lld. Use 1 to %lld.", axis,
                    width)) {
    return TENON_ERROR_ARGUMENT;
  }
  check_kernels(rule);
  const DLDataType dtype = rule.float_dtype(0);
  const tenon_size rows = rule.size(0, 0), count = rule.size(1, 1);
  const tenon_size size =
      raw_rule->add(raw_rule, rule(width * axis - axis * (axis - 1) / 2), count);
  const ShapeRule::Sizes mean{rows, rule(4), rule(width)}, result{rows, size};
  rule.input(0, "mean", dtype, mean);
  rule.input(1, "tail", dtype, {rows, count});
  if (mode == EmbedMode::gradient) rule.input(2, "grad", dtype, result);
  rule.output(0, dtype, mode == EmbedMode::value ? result : mean);
  return TENON_OK;
}

constexpr tenon_attribute kSymmetricAttributes[]{required("width", TENON_INTEGER),
                                                 required("axis_neuron", TENON_INTEGER)};

using SymmetricOps = OpFamily<&KernelTable::symmetric, symmetric_shape, kSymmetricAttributes>;

}  // namespace

std::span<const tenon_op> symmetric_ops() {
  using enum EmbedMode;
  static constexpr tenon_op kOps[]{
      with_gradient(SymmetricOps::op<value>("symmetric_descriptor", "mean tail", "result"),
                    "symmetric_descriptor_gradient", "mean tail grad:result", "mean"),
      SymmetricOps::op<gradient>("symmetric_descriptor_gradient", "mean tail grad", "of_mean")};
  return kOps;
}

}  // namespace deepmd
