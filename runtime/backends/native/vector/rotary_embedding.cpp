// Rotary position embedding: y = x * cos + rotate(x) * sin, where `rotate` turns each pair of
// features (a, b) into (-b, a).
//
// The last axis of every operand is contiguous. The other axes may have any strides, and threads
// divide them.
#include "backends/native/vector/simd_helpers.h"
#include "kernel/registry.h"
#include "kernel/staging.h"

namespace tenon::TENON_ISA {
namespace {

// The pairs are (i, i + length / 2).
template <class T>
void rotate_halves(const T* x, const T* cos, const T* sin, int64_t length, T* y) {
  const int64_t half = length / 2;
  for_each_chunk<T>(half, [&](auto chunk) {
    const Vector<T> a = chunk.read(x);
    const Vector<T> b = chunk.read(x + half);
    chunk.write(y, a * chunk.read(cos) - b * chunk.read(sin));
    chunk.write(y + half, b * chunk.read(cos + half) + a * chunk.read(sin + half));
  });
}

// The pairs are (2i, 2i + 1).
template <class T>
void rotate_neighbours(const T* x, const T* cos, const T* sin, int64_t length, T* y) {
  const auto rotate = []<int... kLane>(Vector<T> v, std::integer_sequence<int, kLane...>) {
    return __builtin_shufflevector(-v, v, (kLane % 2 * kLanes<T> + (kLane ^ 1))...);
  };
  for_each_chunk<T>(length, [&](auto chunk) {
    const Vector<T> v = chunk.read(x);
    const Vector<T> rotated = rotate(v, std::make_integer_sequence<int, kLanes<T>>());
    chunk.write(y, v * chunk.read(cos) + rotated * chunk.read(sin));
  });
}

template <class T>
Kernel rotary_kernel(const Signature& s) {
  enum { kX, kCos, kSin, kOutput, kOperands };
  struct Axis {
    int64_t size;
    std::array<int64_t, kOperands> strides;
  };
  const Layout& y = s.outputs[0];
  // The axes before the last, from the innermost in the output's memory to the outermost.
  std::vector<Axis> axes;
  for (const int64_t axis : y.order()) {
    if (axis == y.rank() - 1 || y.shape[axis] == 1) continue;
    const auto stride = [&](const Layout& x) { return x.shape[axis] == 1 ? 0 : x.strides[axis]; };
    axes.insert(axes.begin(), {y.shape[axis],
                               {stride(s.inputs[kX]), stride(s.inputs[kCos]),
                                stride(s.inputs[kSin]), stride(y)}});
  }
  const int64_t length = y.shape.back();
  const auto rotate = s.flag("interleaved") ? rotate_neighbours<T> : rotate_halves<T>;
  return {[=, rows = y.numel() / length, threads = s.threads](const KernelArgs& a) {
    parallel_for(threads, rows, kGrainSize / length, [&](int64_t row, int64_t end, int) {
      for (; row < end; ++row) {
        std::array<int64_t, kOperands> offsets{};
        int64_t rest = row;
        for (const auto& [size, strides] : axes) {
          for (int i = 0; i < kOperands; ++i) offsets[i] += rest % size * strides[i];
          rest /= size;
        }
        rotate(a.input<T>(kX) + offsets[kX], a.input<T>(kCos) + offsets[kCos],
               a.input<T>(kSin) + offsets[kSin], length, a.output<T>() + offsets[kOutput]);
      }
    });
  }};
}

Kernel prepare(const Signature& s) {
  const DType type = compute_dtype(s.outputs[0].dtype);
  const Signature required = with_layouts(s, [&](const Layout& x) {
    return x.dtype == type && x.strides.back() == 1 ? x : Layout::row_major(type, x.shape);
  });
  return visit_floating(type,
                        [&]<class T>() { return with_staging(s, required, rotary_kernel<T>); });
}

void check_rotary_embedding(const Signature& s) {
  const Layout& x = s.inputs[0];
  check_same_dtype(s);
  check(x.rank() >= 1 && x.shape.back() % 2 == 0, "an input whose last axis has an even size");
  check_tensor("the output", s.outputs[0], x.dtype, x.shape);
  for (const Layout& table : std::span(s.inputs).subspan(1)) {
    check(table.rank() == x.rank() && table.shape.back() == x.shape.back() &&
              broadcast_shapes(x.shape, table.shape) == x.shape,
          "cosines and sines of the input's shape, except for size 1 on axes before the last");
  }
}

void add_kernels(Registry& registry) {
  registry.add("rotary_embedding", prepare, check_rotary_embedding);
}

const KernelRegistration registration(kIsa, add_kernels);

}  // namespace
}  // namespace tenon::TENON_ISA
