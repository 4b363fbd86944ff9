// dynamic_quantize: one pass finds the range of a row or of the tensor, and a second one quantises.
// It divides by the scale, because a multiplication by its inverse would round differently.
#include "backends/native/vector/bytes.h"
#include "kernel/registry.h"
#include "kernel/staging.h"

namespace tenon::TENON_ISA {
namespace {

// A range that includes zero. `high` is NaN if an element is.
struct ValueRange {
  void include(ValueRange other) {
    low = std::min(low, other.low);
    if (other.high > high || std::isnan(other.high)) high = other.high;
  }

  float low = 0, high = 0;
};

// Floats of one sign are ordered as their bits are. So the largest bits as int32 are those of the
// highest positive value, and as uint32 those of the lowest negative value, or those of a NaN.
ValueRange find_range(const float* x, int64_t count) {
  int32_t high = 0;
  uint32_t low = 0x8000'0000;
  for (int64_t i = 0; i < count; ++i) {
    high = std::max(high, std::bit_cast<int32_t>(x[i]));
    low = std::max(low, std::bit_cast<uint32_t>(x[i]));
  }
  const float lowest = std::bit_cast<float>(low);
  return std::isnan(lowest) ? ValueRange{0, lowest}
                            : ValueRange{lowest, std::bit_cast<float>(high)};
}

struct ByteMapping {
  explicit ByteMapping(ValueRange range) : scale((range.high - range.low) / 255) {
    if (scale == 0) scale = 1;
    const float zero = std::nearbyint(-range.low / scale);
    zero_point = zero > 0 ? static_cast<uint8_t>(std::min(zero, 255.0f)) : 0;
  }

  void quantize(const float* x, uint8_t* to, int64_t count) const {
    const Vector<float> divisor = splat(scale);
    round_row(ByteRounder({DType::u8, zero_point}), to, count,
              [=](int64_t start, int64_t remaining) {
                return load_up_to(x + start, remaining) / divisor;
              });
  }

  float scale;
  uint8_t zero_point;
};

Kernel quantize_rows_kernel(const Signature& s) {
  const int64_t rows = s.inputs[0].shape[0];
  const int64_t size = s.inputs[0].shape[1];
  return {[=, threads = s.threads](const KernelArgs& a) {
    parallel_for(threads, rows, ceil_div(kGrainSize / 2, size), [&](int64_t row, int64_t end, int) {
      for (; row < end; ++row) {
        const float* x = a.input<float>(0) + row * size;
        const ByteMapping mapping(find_range(x, size));
        mapping.quantize(x, a.output<uint8_t>(0) + row * size, size);
        a.output<float>(1)[row] = mapping.scale;
        a.output<uint8_t>(2)[row] = mapping.zero_point;
      }
    });
  }};
}

Kernel quantize_tensor_kernel(const Signature& s) {
  const int64_t size = s.inputs[0].numel();
  constexpr int64_t kGrain = kGrainSize / 2;
  const int threads = s.threads, workers = worker_count(threads, size, kGrain);
  Kernel kernel;
  const auto ranges = kernel.scratch.reserve<ValueRange>(1, workers);
  kernel.run = [=](const KernelArgs& a) {
    const float* x = a.input<float>(0);
    parallel_for(threads, size, kGrain, [&](int64_t begin, int64_t end, int worker) {
      *ranges(a, worker) = find_range(x + begin, end - begin);
    });
    ValueRange range;
    for (int worker = 0; worker < workers; ++worker) range.include(*ranges(a, worker));
    const ByteMapping mapping(range);
    parallel_for(threads, size, kGrain, [&](int64_t begin, int64_t end, int) {
      mapping.quantize(x + begin, a.output<uint8_t>(0) + begin, end - begin);
    });
    *a.output<float>(1) = mapping.scale;
    *a.output<uint8_t>(2) = mapping.zero_point;
  };
  return kernel;
}

Kernel prepare_dynamic_quantize(const Signature& s) {
  const bool per_row = s.flag("per_row");
  const Dims order = per_row ? Dims{0, 1} : s.outputs[0].order();
  Signature required = s;
  required.inputs[0] = Layout::dense(DType::f32, s.inputs[0].shape, order);
  required.outputs = {Layout::dense(DType::u8, s.inputs[0].shape, order),
                      Layout::row_major(DType::f32, s.outputs[1].shape),
                      Layout::row_major(DType::u8, s.outputs[2].shape)};
  return with_staging(s, required, per_row ? quantize_rows_kernel : quantize_tensor_kernel);
}

void check_dynamic_quantize(const Signature& s) {
  const Layout& x = s.inputs[0];
  const bool per_row = s.flag("per_row");
  check(!per_row || x.rank() == 2, "an input with two axes");
  const Dims shape = per_row ? Dims{x.shape[0]} : Dims{};
  check_tensor("the output", s.outputs[0], DType::u8, x.shape);
  check_tensor("the scale", s.outputs[1], DType::f32, shape);
  check_tensor("the zero point", s.outputs[2], DType::u8, shape);
}

void add_kernels(Registry& registry) {
  registry.add("dynamic_quantize", prepare_dynamic_quantize, check_dynamic_quantize);
}

const KernelRegistration registration(kIsa, add_kernels);

}  // namespace
}  // namespace tenon::TENON_ISA
