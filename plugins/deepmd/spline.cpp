// spline_interval finds the interval of a short-range table that holds each distance.
//
//   distances (rows, slots), of float64
//   intervals (rows, slots), of int32   floor((distance - start) / step), at most `count`
//
// The table says nothing about a distance below `start`, so such a distance is an error.
#include "abi.h"
#include "ops.h"

namespace deepmd {
namespace {

int kernel(const tenon_call* call) {
  const double start = call->attributes[0].real, step = call->attributes[1].real;
  const double count = call->attributes[2].integer;
  const double* distances = input<double>(call, 0);
  const int64_t size = call->inputs[0].shape[0] * call->inputs[0].shape[1];
  for (int64_t i = 0; i < size; ++i) {
    if (distances[i] < start) {
      return call->fail(call,
                        "two atoms are %g Å apart, and the potential's short-range table "
                        "(use_srtab) starts at %g Å. Check the positions and the time step, or use "
                        "a table that starts closer.",
                        distances[i], start);
    }
    const double position = (distances[i] - start) / step;
    output<int32_t>(call, 0)[i] = int32_t(position < count ? position : count);
  }
  return TENON_OK;
}

int shape(tenon_rule* raw_rule) {
  const ShapeRule rule(raw_rule);
  const double step = raw_rule->attributes[1].real;
  const long long count = raw_rule->attributes[2].integer;
  rule.require(step > 0, "step is %g. Use a positive distance.", step);
  rule.require(count > 0 && count < 1 << 30, "count is %lld. Use 1 to 2^30.", count);
  const ShapeRule::Sizes sizes{rule.size(0, 0), rule.size(0, 1)};
  rule.input(0, "distances", kFloat64, sizes);
  rule.output(0, kInt32, sizes);
  return TENON_OK;
}

constexpr tenon_attribute kAttributes[]{required("start", TENON_REAL), required("step", TENON_REAL),
                                        required("count", TENON_INTEGER)};

constexpr tenon_op kOps[]{
    {"spline_interval", 1, "distances", "intervals", kAttributes, 3, shape, kernel}};

}  // namespace

std::span<const tenon_op> spline_ops() { return kOps; }

}  // namespace deepmd
