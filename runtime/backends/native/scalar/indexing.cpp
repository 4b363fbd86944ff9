// gather, scatter, take and put. take and put are gather and scatter with a 1-d index that is
// broadcast along the other axes.
//
// All indices are checked before any element is moved. Where an index selects a contiguous slice,
// the slice is moved as one block.
#include <cstring>

#include "backends/native/packed_weight.h"
#include "backends/native/strided_iterator.h"
#include "kernel/registry.h"
#include "kernel/staging.h"

namespace tenon {
namespace {

// The operands of the iterator: the tensor that is indexed, the index, and the values that are
// gathered from it or scattered into it.
enum { kTable, kIndex, kValues };

class IndexingPlan {
 public:
  IndexingPlan(const Signature& s, const Layout& table, const Layout& values)
      : dim(s.integer("dim")),
        size(table.shape[dim]),
        stride(table.strides[dim]),
        threads(s.threads),
        iterator(axes(s.inputs[1], table, values, s.op == "gather" || s.op == "take")),
        allows_negative_((s.op == "take" || s.op == "put") && s.flag("wrap")),
        indices_(distinct_elements(s.inputs[1])) {}

  // Throws if an index is out of range. Each distinct element of a broadcast index is read once.
  void check(const int64_t* index) const {
    const int64_t min_index = allows_negative_ ? -size : 0;
    const int64_t step = indices_.inner().strides[0];
    indices_.for_each_run(0, indices_.size(),
                          [&](const StridedIterator::Offsets& offsets, int64_t count) {
                            for (int64_t i = 0; i < count; ++i) {
                              const int64_t value = index[offsets[0] + i * step];
                              if (value < min_index || value >= size)
                                throw_out_of_range(value, min_index);
                            }
                          });
  }

  int64_t resolve(int64_t index) const { return index < 0 ? index + size : index; }

  // Whether each index selects a run that is contiguous in both the table and the values.
  bool moves_slices() const {
    return iterator.inner().strides == StridedIterator::Offsets{1, 0, 1};
  }

  const int64_t dim, size, stride;
  const int threads;
  const StridedIterator iterator;

 private:
  // A gather follows the memory order of its output. A scatter's writes keep their logical order.
  std::vector<StridedIterator::Axis> axes(const Layout& index, const Layout& table,
                                          const Layout& values, bool in_memory_order) const {
    std::vector<StridedIterator::Axis> result;
    const Dims order = values.order();
    for (int position = 0; position < values.rank(); ++position) {
      const int64_t axis = in_memory_order ? order[position] : position;
      const int64_t index_stride = index.rank() == values.rank() ? index.strides[axis]
                                   : axis == dim                 ? index.strides[0]
                                                                 : 0;
      result.push_back(
          {values.shape[axis],
           {axis == dim ? 0 : table.strides[axis], index_stride, values.strides[axis]}});
    }
    return result;
  }

  static StridedIterator distinct_elements(const Layout& index) {
    std::vector<StridedIterator::Axis> axes;
    for (const int64_t axis : index.order()) {
      if (index.strides[axis] != 0) axes.push_back({index.shape[axis], {index.strides[axis]}});
    }
    return StridedIterator(axes);
  }

  [[noreturn]] void throw_out_of_range(int64_t value, int64_t min_index) const {
    throw Error(Error::Kind::index, "index " + std::to_string(value) +
                                        " is out of range for dimension " + std::to_string(dim) +
                                        " of size " + std::to_string(size) +
                                        ". Use an index from " + std::to_string(min_index) +
                                        " to " + std::to_string(size - 1) + ".");
  }

  const bool allows_negative_;
  const StridedIterator indices_;
};

template <class T>
void gather_range(const IndexingPlan& plan, const KernelArgs& a, int64_t begin, int64_t end) {
  const StridedIterator::Offsets steps = plan.iterator.inner().strides;
  const bool slices = plan.moves_slices();
  plan.iterator.for_each_run(
      begin, end, [&](const StridedIterator::Offsets& offsets, int64_t count) {
        const T* x = a.input<T>(0) + offsets[kTable];
        const int64_t* index = a.input<int64_t>(1) + offsets[kIndex];
        T* out = a.output<T>() + offsets[kValues];
        if (slices) {
          std::memcpy(out, x + plan.resolve(*index) * plan.stride, count * sizeof(T));
          return;
        }
        for (int64_t i = 0; i < count; ++i) {
          out[i * steps[kValues]] =
              x[plan.resolve(index[i * steps[kIndex]]) * plan.stride + i * steps[kTable]];
        }
      });
}

// Takes rows of an embedding table that a model keeps only as the packed weight of a linear layer.
template <class T>
Kernel take_packed_rows(const Signature& s, const IndexingPlan& plan) {
  return {.run = [=, out = s.outputs[0], step = s.inputs[1].strides[0]](const KernelArgs& a) {
    const int64_t* index = a.input<int64_t>(1);
    plan.check(index);
    const PackedWeightHeader& table = PackedWeightHeader::of(a.input(0));
    // Each element is in another cache line.
    const int64_t grain = kGrainSize / 16 / out.shape[1];
    parallel_for(plan.threads, out.shape[0], grain, [&](int64_t row, int64_t end, int) {
      for (; row < end; ++row) {
        table.read_row(plan.resolve(index[row * step]), a.output<T>() + row * out.strides[0],
                       out.strides[1]);
      }
    });
  }};
}

Kernel prepare_gather(const Signature& s) {
  const IndexingPlan plan(s, s.inputs[0], s.outputs[0]);
  if (s.has_packed_weight) {
    return s.inputs[0].dtype == DType::f32 ? take_packed_rows<float>(s, plan)
                                           : take_packed_rows<double>(s, plan);
  }
  const auto range = visit(s.inputs[0].dtype, []<class T>() { return &gather_range<T>; });
  return {.run = [=](const KernelArgs& a) {
    plan.check(a.input<int64_t>(1));
    parallel_for(plan.threads, plan.iterator.size(), kGrainSize,
                 [&](int64_t begin, int64_t end, int) { range(plan, a, begin, end); });
  }};
}

// The writes of one thread: those in [begin, end) of the iteration whose slice index equals `owner`
// modulo `owners`.
struct ScatterTask {
  int64_t begin, end, owner, owners;
};

template <class T, bool kAccumulate>
void run_scatter_task(const IndexingPlan& plan, const KernelArgs& a, ScatterTask task) {
  const StridedIterator::Offsets steps = plan.iterator.inner().strides;
  const bool slices = plan.moves_slices();
  const auto write = [](T& target, T value) {
    if constexpr (kAccumulate) value = static_cast<T>(target + value);
    target = value;
  };
  plan.iterator.for_each_run(
      task.begin, task.end, [&](const StridedIterator::Offsets& offsets, int64_t count) {
        T* out = a.output<T>() + offsets[kTable];
        const int64_t* index = a.input<int64_t>(1) + offsets[kIndex];
        const T* source = a.input<T>(2) + offsets[kValues];
        if (slices) {
          const int64_t slice = plan.resolve(*index);
          if (task.owners > 1 && slice % task.owners != task.owner) return;
          out += slice * plan.stride;
          for (int64_t i = 0; i < count; ++i) write(out[i], source[i]);
          return;
        }
        for (int64_t i = 0; i < count; ++i) {
          write(out[plan.resolve(index[i * steps[kIndex]]) * plan.stride + i * steps[kTable]],
                source[i * steps[kValues]]);
        }
      });
}

// All writes to one element are made by one thread, in the order of the index, so the result is
// deterministic. Threads divide the axes before `dim`, or the target slices if those axes are
// short.
Kernel prepare_typed_scatter(const Signature& s) {
  const Layout& source = s.inputs[2];
  const IndexingPlan plan(s, s.outputs[0], source);
  const auto scatter = visit(source.dtype, [&]<class T>() {
    return s.flag("accumulate") ? &run_scatter_task<T, !is_half_v<T>> : &run_scatter_task<T, false>;
  });
  const int64_t total = source.numel();
  const int64_t outer_size = product({source.shape.begin(), source.shape.begin() + plan.dim});
  const int64_t inner_size = total / outer_size;
  constexpr int64_t kOwnedSliceBytes = 128;
  const bool by_owner = outer_size < s.threads && plan.moves_slices() &&
                        plan.iterator.inner().size * item_size(source.dtype) >= kOwnedSliceBytes;
  const int owners = by_owner ? worker_count(s.threads, total, kGrainSize) : 1;
  const Kernel copy = make_copy_kernel(s.inputs[0], s.outputs[0], s.threads);
  return {.run = [=](const KernelArgs& a) {
    plan.check(a.input<int64_t>(1));
    if (a.input(0) != a.output()) run_unary_kernel(copy, a.input(0), a.output());
    if (owners > 1) {
      return parallel_for(plan.threads, owners, 1, [&](int64_t, int64_t, int owner) {
        scatter(plan, a, {0, total, owner, owners});
      });
    }
    parallel_for(plan.threads, outer_size, ceil_div(kGrainSize, inner_size),
                 [&](int64_t begin, int64_t end, int) {
                   scatter(plan, a, {begin * inner_size, end * inner_size, 0, 1});
                 });
  }};
}

Kernel prepare_scatter(const Signature& s) {
  // Half types accumulate in float32.
  const auto accumulation_layout = [&](const Layout& layout) {
    const bool is_half = layout.dtype == DType::f16 || layout.dtype == DType::bf16;
    return is_half && s.flag("accumulate") ? Layout::row_major(DType::f32, layout.shape) : layout;
  };
  return with_staging(s, with_layouts(s, accumulation_layout), prepare_typed_scatter);
}

void check_indexing(const Signature& s) {
  const Layout& x = s.inputs[0];
  const Layout& index = s.inputs[1];
  const int64_t dim = checked_dim(s);
  check(index.dtype == DType::i64, "an int64 index");
  // `take` and `put` index whole slices, while `gather` and `scatter` index single elements.
  const bool indexes_slices = s.op == "take" || s.op == "put";
  if (indexes_slices) {
    check(index.rank() == 1, "an index with one axis");
  } else {
    check(index.rank() == x.rank(), "an index with as many axes as the input");
  }
  const Dims selected = indexes_slices ? with_size(x.shape, dim, index.numel()) : index.shape;
  check(std::ranges::equal(with_size(selected, dim, 0), x.shape, std::less_equal<>()),
        "an index that is no larger than the input, except along dim");
  const bool has_source = s.inputs.size() == 3;
  if (has_source) check_tensor("the source", s.inputs[2], x.dtype, selected);
  check_tensor("the output", s.outputs[0], x.dtype, has_source ? x.shape : selected);
}

void add_kernels(Registry& registry) {
  registry.add("take", prepare_gather, check_indexing);
  registry.add("gather", prepare_gather, check_indexing);
  registry.add("put", prepare_scatter, check_indexing);
  registry.add("scatter", prepare_scatter, check_indexing);
}

const KernelRegistration registration(Backend::native, add_kernels);

}  // namespace
}  // namespace tenon
