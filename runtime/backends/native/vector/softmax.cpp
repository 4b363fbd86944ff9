// softmax, log_softmax and their gradients.
//
// The operands are dense and share one layout, which is seen as (outer, length, inner). If `inner`
// is 1, a task is one contiguous row. Otherwise it is one vector of adjacent columns. A forward
// task makes three passes (maximum, sum of exponentials, scaling), and a backward task two. If the
// rows or the columns are too short to fill a vector, the operands are transposed first.
#include "backends/native/vector/axis_slice.h"
#include "kernel/registry.h"
#include "kernel/staging.h"

namespace tenon::TENON_ISA {
namespace {

// A NaN or an infinite maximum needs no special case, because it reaches every element through the
// sum.
constexpr auto softmax = []<class T>(AxisSlice<T> slice, const T* x, const T*, T* y) {
  const auto maximum = slice.max(x);
  const auto scale = 1 / slice.sum([&](auto at) {
    const auto weight = exp(at(x) - maximum);
    at.set(y, weight);
    return weight;
  });
  slice.for_each([&](auto at) { at.set(y, at(y) * scale); });
};

constexpr auto log_softmax = []<class T>(AxisSlice<T> slice, const T* x, const T*, T* y) {
  const auto maximum = slice.max(x);
  const auto log_sum = log(slice.sum([&](auto at) { return exp(at(x) - maximum); }));
  slice.for_each([&](auto at) { at.set(y, at(x) - maximum - log_sum); });
};

constexpr auto softmax_backward = []<class T>(AxisSlice<T> slice, const T* grad, const T* y,
                                              T* dx) {
  const auto mean = slice.sum([&](auto at) { return at(grad) * at(y); });
  slice.for_each([&](auto at) { at.set(dx, at(y) * (at(grad) - mean)); });
};

constexpr auto log_softmax_backward = []<class T>(AxisSlice<T> slice, const T* grad, const T* y,
                                                  T* dx) {
  const auto total = slice.sum([&](auto at) { return at(grad); });
  slice.for_each([&](auto at) { at.set(dx, at(grad) - exp(at(y)) * total); });
};

// The last two sizes of the view (outer, length, inner).
struct SoftmaxExtents {
  int64_t length, inner;
};

// A task is one row, or as many columns as a vector has lanes.
template <class T, class Op>
[[gnu::flatten]] void run_tasks(const KernelArgs& a, SoftmaxExtents extents, int64_t begin,
                                int64_t end) {
  const auto [length, inner] = extents;
  const T* first = a.input<T>(0);
  const T* second = a.input<T>(a.inputs.size() - 1);
  T* out = a.output<T>();
  const int64_t groups = ceil_div(inner, kLanes<T>);
  int64_t outer = begin / groups;
  int64_t column = begin % groups * kLanes<T>;
  for (int64_t task = begin; task < end; ++task) {
    const int64_t start = outer * length * inner + column;
    Op()(inner == 1 ? AxisSlice<T>::row(length)
                    : AxisSlice<T>::columns(length, inner, inner - column),
         first + start, second + start, out + start);
    column += kLanes<T>;
    if (column >= inner) {
      column = 0;
      ++outer;
    }
  }
}

template <class T, class Op>
Kernel dense_kernel(const Signature& s) {
  const Layout& out = s.outputs[0];
  const int64_t length = out.rank() ? out.shape[s.integer("dim")] : 1;
  const int64_t inner = length == 1 ? out.numel() : out.strides[s.integer("dim")];
  const int64_t tasks = out.numel() / (length * inner) * ceil_div(inner, kLanes<T>);
  const int64_t grain = kGrainSize / 4 / (out.numel() / tasks);
  return {[=, threads = s.threads](const KernelArgs& a) {
    parallel_for(threads, tasks, grain, [&](int64_t begin, int64_t end, int) {
      run_tasks<T, Op>(a, {length, inner}, begin, end);
    });
  }};
}

// The memory order in which the kernel works. It is the output's order, unless that would leave
// most lanes idle. Then `dim` becomes the outermost axis.
Dims working_order(const Signature& s) {
  const Layout& out = s.outputs[0];
  Dims order = out.order();
  if (out.rank() == 0) return order;
  const int64_t dim = s.integer("dim");
  const int64_t length = out.shape[dim];
  const int64_t stride = out.strides[dim];
  const bool is_narrow = stride == 1 ? length < kLanes<float> : stride < kLanes<float> / 2;
  if (is_narrow && out.numel() / length >= 2 * kLanes<float>) {
    const auto position = std::find(order.begin(), order.end(), dim);
    std::rotate(order.begin(), position, position + 1);
  }
  return order;
}

template <class Op>
Kernel prepare(const Signature& s) {
  const Layout& out = s.outputs[0];
  const Layout dense = Layout::dense(compute_dtype(out.dtype), out.shape, working_order(s));
  return visit_floating(out.dtype, [&]<class T>() {
    return with_staging(s, with_layouts(s, [&](const Layout&) { return dense; }),
                        dense_kernel<T, Op>);
  });
}

void add_kernels(Registry& registry) {
  registry.add("softmax", prepare<decltype(softmax)>, check_same_shape_along_dim);
  registry.add("log_softmax", prepare<decltype(log_softmax)>, check_same_shape_along_dim);
  registry.add("softmax_backward", prepare<decltype(softmax_backward)>, check_same_shape_along_dim);
  registry.add("log_softmax_backward", prepare<decltype(log_softmax_backward)>,
               check_same_shape_along_dim);
}

const KernelRegistration registration(kIsa, add_kernels);

}  // namespace
}  // namespace tenon::TENON_ISA
