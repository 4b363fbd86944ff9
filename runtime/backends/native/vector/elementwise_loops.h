// The inner loop of each elementwise op, over contiguous floats, doubles or 64-bit integers.
#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "base/dtype.h"

namespace tenon::TENON_ISA {

// An operand of a loop: contiguous elements or, if `is_uniform`, one vector that is broadcast.
struct LoopOperand {
  const std::byte* data;
  bool is_uniform;
};

constexpr int kMaxOperands = 3;
using LoopOperands = std::array<LoopOperand, kMaxOperands>;

// The names of the ops that have a loop.
std::vector<std::string_view> elementwise_ops();
bool has_float_loop(std::string_view op);

struct ElementwiseLoop {
  // Looks up the loop of `op` for `type`, which is float32, float64 or int64. The op's alpha or
  // threshold is given both as a double and as an integer.
  static ElementwiseLoop find(std::string_view op, DType type, double real, int64_t integer);

  // Computes `bytes` bytes of `out`, which may be the same memory as an operand.
  void operator()(const LoopOperands& operands, std::byte* out, int64_t bytes) const;

  // The loop over full vectors. `operator()` handles the tail.
  using Body = void (*)(const ElementwiseLoop&, const LoopOperands&, std::byte* out, int64_t bytes);
  Body body;
  int arity;
  // The approximate time per element, in units of one addition.
  int cost;
  double real_parameter;
  int64_t integer_parameter;
  // libmvec's SIMD function for this op, or null.
  void* libmvec_function;
};

}  // namespace tenon::TENON_ISA
