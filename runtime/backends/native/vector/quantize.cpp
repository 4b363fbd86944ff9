// The ops `quantize` and `dequantize`.
//
// The input and the output are dense, in the same order. The elements are visited in runs along the
// innermost axes, in which the scale and the zero point are each constant or contiguous. Threads
// divide the elements.
#include "backends/native/quantization_checks.h"
#include "backends/native/strided_iterator.h"
#include "backends/native/vector/bytes.h"
#include "kernel/registry.h"
#include "kernel/staging.h"

namespace tenon::TENON_ISA {
namespace {

// The parameters of a run of elements. A step is 0 or 1.
template <class Integer>
struct RunParameters {
  const float* scale;
  const Integer* zero_point;
  int64_t scale_step, zero_point_step;
};

// The int8 and uint8 runs are both of `uint8_t`, and `dtype` tells them apart.
void quantize_run(const float* x, uint8_t* y, int64_t count, RunParameters<uint8_t> p,
                  DType dtype) {
  const Vector<float> first_scale = splat(*p.scale);
  const auto divide = [=](int64_t i, int64_t remaining) {
    const Vector<float> scale = p.scale_step ? load_up_to(p.scale + i, remaining) : first_scale;
    return load_up_to(x + i, remaining) / scale;
  };
  if (!p.zero_point_step) return round_row(ByteRounder({dtype, *p.zero_point}), y, count, divide);
  const ZeroPoint zero(dtype, 0);
  const ByteLoader load_zero_points(zero);
  round_row(ByteRounder(zero), y, count, [=](int64_t i, int64_t remaining) {
    // This rounds every quotient that does not saturate.
    const Vector<float> rounded = divide(i, remaining) + 0x1.8p23f - 0x1.8p23f;
    return rounded + load_zero_points(p.zero_point + i, remaining);
  });
}

void dequantize_run(const uint8_t* x, float* y, int64_t count, RunParameters<uint8_t> p,
                    DType dtype) {
  const ByteLoader load_integers({dtype, p.zero_point_step ? uint8_t{0} : *p.zero_point});
  const Vector<float> first_scale = splat(*p.scale);
  for (int64_t i = 0; i < count; i += kFloatLanes) {
    Vector<float> value = load_integers(x + i, count - i);
    if (p.zero_point_step) value -= load_integers(p.zero_point + i, count - i);
    value *= p.scale_step ? load_up_to(p.scale + i, count - i) : first_scale;
    store_up_to(y + i, value, count - i);
  }
}

void dequantize_int32_run(const int32_t* x, float* y, int64_t count, RunParameters<int32_t> p,
                          DType) {
  for (int64_t i = 0; i < count; ++i) {
    y[i] =
        static_cast<float>(x[i] - p.zero_point[i * p.zero_point_step]) * p.scale[i * p.scale_step];
  }
}

// The stride of a parameter along `axis` of a tensor of this rank, to which it broadcasts.
int64_t broadcast_stride(const Layout& parameter, int64_t axis, int rank) {
  axis -= rank - parameter.rank();
  return axis < 0 || parameter.shape[axis] == 1 ? 0 : parameter.strides[axis];
}

// A dense layout of `parameter`, with its axes in the `order` of a tensor that it broadcasts to.
Layout in_order(const Layout& parameter, const Dims& order) {
  const int64_t missing = std::ssize(order) - parameter.rank();
  Dims own_order;
  for (const int64_t axis : order) {
    if (axis >= missing) own_order.push_back(axis - missing);
  }
  return Layout::dense(parameter.dtype, parameter.shape, own_order);
}

template <class From, class To, class Integer>
Kernel prepare_conversion(const Signature& signature,
                          void (*convert_run)(const From*, To*, int64_t, RunParameters<Integer>,
                                              DType)) {
  const Dims order = signature.outputs[0].order();
  const auto dense = [&](const Layout& layout) { return in_order(layout, order); };
  return with_staging(signature, with_layouts(signature, dense), [&](const Signature& s) {
    const Layout& y = s.outputs[0];
    std::vector<StridedIterator::Axis> axes;
    for (const int64_t axis : order) {
      axes.push_back({y.shape[axis],
                      {y.strides[axis], broadcast_stride(s.inputs[1], axis, y.rank()),
                       broadcast_stride(s.inputs[2], axis, y.rank())}});
    }
    return Kernel{[convert_run, runs = StridedIterator(axes), dtype = s.inputs[2].dtype,
                   threads = s.threads](const KernelArgs& a) {
      const auto& steps = runs.inner().strides;
      parallel_for(threads, runs.size(), kGrainSize, [&](int64_t begin, int64_t end, int) {
        runs.for_each_run(begin, end, [&](StridedIterator::Offsets at, int64_t count) {
          convert_run(a.input<From>(0) + at[0], a.output<To>() + at[0], count,
                      {a.input<float>(1) + at[1], a.input<Integer>(2) + at[2], steps[1], steps[2]},
                      dtype);
        });
      });
    }};
  });
}

void check_conversion(const Signature& s, const Layout& integers, const Layout& floats) {
  const Layout& scale = s.inputs[1];
  const Layout& zero_point = s.inputs[2];
  check_tensor("the float tensor", floats, DType::f32, integers.shape);
  check_tensor("the scale", scale, DType::f32, scale.shape);
  check_tensor("the zero point", zero_point, integers.dtype, zero_point.shape);
  check(broadcast_shapes(broadcast_shapes(scale.shape, zero_point.shape), floats.shape) ==
            floats.shape,
        "a scale and a zero point that broadcast to the input");
}

void check_quantize(const Signature& s) {
  check_bytes("the output", s.outputs[0]);
  check_conversion(s, s.outputs[0], s.inputs[0]);
}

void check_dequantize(const Signature& s) { check_conversion(s, s.inputs[0], s.outputs[0]); }

Kernel prepare_quantize(const Signature& s) { return prepare_conversion(s, quantize_run); }

Kernel prepare_dequantize(const Signature& s) {
  if (s.inputs[0].dtype == DType::i32) return prepare_conversion(s, dequantize_int32_run);
  return prepare_conversion(s, dequantize_run);
}

void add_kernels(Registry& registry) {
  registry.add("quantize", prepare_quantize, check_quantize);
  registry.add("dequantize", prepare_dequantize, check_dequantize);
}

const KernelRegistration registration(kIsa, add_kernels);

}  // namespace
}  // namespace tenon::TENON_ISA
