#include <numeric>

#include "backends/native/walk.h"
#include "kernel/registry.h"

namespace tenon {
namespace {

template <class T>
int64_t count_nonzero(const Walk& walk, const std::byte* data, int64_t begin, int64_t end) {
  const int64_t step = walk.inner().strides[0];
  int64_t found = 0;
  walk.runs(begin, end, [&](const Walk::Offsets& at, int64_t count) {
    const T* x = reinterpret_cast<const T*>(data) + at[0];
    for (int64_t i = 0; i < count; ++i) found += convert<bool>(x[i * step]);
  });
  return found;
}

// Lists the next `wanted` positions from `begin` on, all of which lie before `end`.
template <class T>
void list_nonzero(const Walk& walk, const std::byte* data, int64_t begin, int64_t end, int64_t* out,
                  int64_t out_stride, int64_t wanted) {
  const int64_t step = walk.inner().strides[0];
  int64_t found = 0, position = begin;
  walk.runs(begin, end, [&](const Walk::Offsets& at, int64_t count) {
    const T* x = reinterpret_cast<const T*>(data) + at[0];
    for (int64_t i = 0; i < count && found < wanted; ++i) {
      // Written whatever the element is, since a branch on a mask cannot be predicted.
      out[found * out_stride] = position++;
      found += convert<bool>(x[i * step]);
    }
  });
}

Kernel prepare_nonzero(const Signature& s) {
  const Layout& x = s.inputs[0];
  std::vector<Walk::Axis> axes;
  for (int axis = 0; axis < x.rank(); ++axis) axes.push_back({x.shape[axis], {x.strides[axis]}});
  const Walk walk(axes);
  const auto count = visit(x.dtype, []<class T>() { return &count_nonzero<T>; });
  const auto list = visit(x.dtype, []<class T>() { return &list_nonzero<T>; });
  const int64_t wanted = s.outputs[0].shape[0], out_stride = s.outputs[0].strides[0];
  const int workers = worker_count(s.threads, walk.size(), kGrain);

  Kernel kernel;
  const auto counts = kernel.scratch.reserve<int64_t>(workers + 1);
  kernel.run = [=, threads = s.threads](const Arguments& a) {
    int64_t* before = counts(a);
    before[0] = 0;
    parallel_for(threads, walk.size(), kGrain, [&](int64_t begin, int64_t end, int worker) {
      before[worker + 1] = count(walk, a.input(0), begin, end);
    });
    std::partial_sum(before, before + workers + 1, before);
    if (before[workers] < wanted) {
      const std::string found = std::to_string(before[workers]);
      throw Error(Error::Kind::index, "count is " + std::to_string(wanted) + ", but only " + found +
                                          " elements are not zero. Use a count from 0 to " + found +
                                          ".");
    }
    parallel_for(threads, walk.size(), kGrain, [&](int64_t begin, int64_t end, int worker) {
      const int64_t first = std::min(before[worker], wanted);
      list(walk, a.input(0), begin, end, a.output<int64_t>() + first * out_stride, out_stride,
           std::min(before[worker + 1], wanted) - first);
    });
  };
  return kernel;
}

void check_nonzero(const Signature& s) {
  check_tensor("the output", s.outputs[0], DType::i64, {s.outputs[0].numel()});
}

void add_kernels(Registry& registry) { registry.add("nonzero", prepare_nonzero, check_nonzero); }

const KernelFile file(Backend::native, add_kernels);

}  // namespace
}  // namespace tenon
