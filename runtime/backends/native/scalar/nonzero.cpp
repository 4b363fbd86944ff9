// The flat indices of the nonzero elements, in two passes. Each thread first counts the nonzero
// elements of its range. A prefix sum of the counts then tells it where to write its indices.
#include <numeric>

#include "backends/native/strided_iterator.h"
#include "kernel/registry.h"

namespace tenon {
namespace {

template <class T>
int64_t count_nonzero(const StridedIterator& iterator, const std::byte* data, int64_t begin,
                      int64_t end) {
  const int64_t step = iterator.inner().strides[0];
  int64_t found = 0;
  iterator.for_each_run(begin, end, [&](const StridedIterator::Offsets& offsets, int64_t count) {
    const T* x = reinterpret_cast<const T*>(data) + offsets[0];
    for (int64_t i = 0; i < count; ++i) found += convert<bool>(x[i * step]);
  });
  return found;
}

// Writes the indices of the first `max_indices` nonzero elements of [begin, end), which has at
// least that many.
template <class T>
void list_nonzero(const StridedIterator& iterator, const std::byte* data, int64_t begin,
                  int64_t end, int64_t* out, int64_t out_stride, int64_t max_indices) {
  const int64_t step = iterator.inner().strides[0];
  int64_t found = 0;
  int64_t position = begin;
  iterator.for_each_run(begin, end, [&](const StridedIterator::Offsets& offsets, int64_t count) {
    const T* x = reinterpret_cast<const T*>(data) + offsets[0];
    for (int64_t i = 0; i < count && found < max_indices; ++i) {
      // The index is always written, because a branch on the element would be mispredicted.
      out[found * out_stride] = position++;
      found += convert<bool>(x[i * step]);
    }
  });
}

Kernel prepare_nonzero(const Signature& s) {
  const Layout& x = s.inputs[0];
  std::vector<StridedIterator::Axis> axes;
  for (int axis = 0; axis < x.rank(); ++axis) axes.push_back({x.shape[axis], {x.strides[axis]}});
  const StridedIterator iterator(axes);
  const auto count = visit(x.dtype, []<class T>() { return &count_nonzero<T>; });
  const auto list = visit(x.dtype, []<class T>() { return &list_nonzero<T>; });
  const int64_t max_indices = s.outputs[0].shape[0];
  const int64_t out_stride = s.outputs[0].strides[0];
  const int workers = worker_count(s.threads, iterator.size(), kGrainSize);

  Kernel kernel;
  const auto counts = kernel.scratch.reserve<int64_t>(workers + 1);
  kernel.run = [=, threads = s.threads](const KernelArgs& a) {
    int64_t* found_before = counts(a);
    found_before[0] = 0;
    parallel_for(threads, iterator.size(), kGrainSize, [&](int64_t begin, int64_t end, int worker) {
      found_before[worker + 1] = count(iterator, a.input(0), begin, end);
    });
    std::partial_sum(found_before, found_before + workers + 1, found_before);
    if (found_before[workers] < max_indices) {
      const std::string found = std::to_string(found_before[workers]);
      throw Error(Error::Kind::index, "count is " + std::to_string(max_indices) + ", but only " +
                                          found + " elements are not zero. Use a count from 0 to " +
                                          found + ".");
    }
    parallel_for(threads, iterator.size(), kGrainSize, [&](int64_t begin, int64_t end, int worker) {
      const int64_t first = std::min(found_before[worker], max_indices);
      list(iterator, a.input(0), begin, end, a.output<int64_t>() + first * out_stride, out_stride,
           std::min(found_before[worker + 1], max_indices) - first);
    });
  };
  return kernel;
}

void check_nonzero(const Signature& s) {
  check_tensor("the output", s.outputs[0], DType::i64, {s.outputs[0].numel()});
}

void add_kernels(Registry& registry) { registry.add("nonzero", prepare_nonzero, check_nonzero); }

const KernelRegistration registration(Backend::native, add_kernels);

}  // namespace
}  // namespace tenon
