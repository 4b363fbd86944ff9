// The innermost loop of each elementwise op, over adjacent floats, doubles or 64-bit integers.
#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "base/dtype.h"

namespace tenon::TENON_ISA {

// Adjacent elements, or one vector that stands for all of them.
struct Stream {
  const std::byte* data;
  bool is_uniform;
};

constexpr int kMostOperands = 3;
using Streams = std::array<Stream, kMostOperands>;

// The names of the ops that have a loop.
std::vector<std::string_view> elementwise_ops();
bool has_float_loop(std::string_view op);

struct ElementwiseLoop {
  // `type` is float32, float64 or int64. The op's alpha or threshold is given in both forms.
  static ElementwiseLoop find(std::string_view op, DType type, double real, int64_t whole);

  // Fills `bytes` of `out`, which may be one of the operands.
  void operator()(const Streams& operands, std::byte* out, int64_t bytes) const;

  // It handles whole vectors only.
  using Body = void (*)(const ElementwiseLoop&, const Streams&, std::byte* out, int64_t bytes);
  Body body;
  int arity;
  // Roughly the time of an element, counted in additions.
  int cost;
  double real_parameter;
  int64_t whole_parameter;
  // libmvec's function for this op, or null.
  void* routine;
};

}  // namespace tenon::TENON_ISA
