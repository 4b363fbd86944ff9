// full, arange, concat and slice_scatter: ops that only create or rearrange elements. All but
// arange are built from the strided copy kernel.
#include "kernel/registry.h"
#include "kernel/staging.h"

namespace tenon {
namespace {

Kernel prepare_full(const Signature& s) {
  const Layout& out = s.outputs[0];
  const Kernel fill = make_copy_kernel({out.dtype}, out, s.threads);
  return visit(out.dtype, [&]<class T>() -> Kernel {
    return {[=, value = s.number<T>("value")](const KernelArgs& a) {
      run_unary_kernel(fill, &value, a.output());
    }};
  });
}

// `Number` is the type of the arithmetic, and `T` that of the output.
template <class Number, class T>
Kernel arange_kernel(const Signature& s) {
  const auto start = s.number<Number>("start");
  const auto step = s.number<Number>("step");
  const int64_t count = s.outputs[0].numel();
  const int64_t stride = s.outputs[0].strides[0];
  return {[=, threads = s.threads](const KernelArgs& a) {
    parallel_for(threads, count, kGrainSize, [&](int64_t begin, int64_t end, int) {
      T* out = a.output<T>();
      for (int64_t i = begin; i < end; ++i) {
        out[i * stride] = convert<T>(start + static_cast<Number>(i) * step);
      }
    });
  }};
}

Kernel prepare_arange(const Signature& s) {
  const bool is_integer = std::holds_alternative<int64_t>(s.attribute("start")) &&
                          std::holds_alternative<int64_t>(s.attribute("step"));
  return visit(s.outputs[0].dtype, [&]<class T>() {
    return is_integer ? arange_kernel<int64_t, T>(s) : arange_kernel<double, T>(s);
  });
}

// Copies one input into a slice of the output along `dim`.
class SliceCopy {
 public:
  SliceCopy(const Signature& s, size_t input, int64_t start, int64_t step) : input_(input) {
    const int64_t dim = s.integer("dim");
    Layout slice = s.outputs[0];
    offset_ = start * slice.strides[dim] * item_size(slice.dtype);
    slice.shape[dim] = s.inputs[input].shape[dim];
    slice.strides[dim] *= step;
    if (slice.numel() > 0) copy_ = make_copy_kernel(s.inputs[input], slice, s.threads);
  }

  void operator()(const KernelArgs& a) const {
    if (copy_) run_unary_kernel(copy_, a.input(input_), a.output() + offset_);
  }

 private:
  size_t input_;
  int64_t offset_;
  Kernel copy_;
};

Kernel prepare_concat(const Signature& s) {
  std::vector<SliceCopy> copies;
  int64_t start = 0;
  for (size_t input = 0; input < s.inputs.size(); ++input) {
    copies.emplace_back(s, input, start, 1);
    start += s.inputs[input].shape[s.integer("dim")];
  }
  return {[copies = std::move(copies)](const KernelArgs& a) {
    for (const SliceCopy& copy : copies) copy(a);
  }};
}

Kernel prepare_slice_scatter(const Signature& s) {
  const SliceCopy copy_base(s, 0, 0, 1), copy_source(s, 1, s.integer("start"), s.integer("step"));
  return {[=](const KernelArgs& a) {
    if (a.input(0) != a.output()) copy_base(a);
    copy_source(a);
  }};
}

// `full` can fill any output.
void check_full(const Signature&) {}

void check_arange(const Signature& s) {
  check(s.outputs[0].rank() == 1, "an output with one axis");
}

void check_concat(const Signature& s) {
  const Layout& y = s.outputs[0];
  check_same_dtype(s);
  __int128 total = 0;
  for (const Layout& x : s.inputs) total += checked_size_along_dim(s, x, y);
  check(total == y.shape[checked_dim(s)], "input sizes along dim that add up to the output's");
}

void check_slice_scatter(const Signature& s) {
  check_slice(s, s.inputs[1]);
  check_tensor("the output", s.outputs[0], s.inputs[0].dtype, s.inputs[0].shape);
}

void add_kernels(Registry& registry) {
  registry.add("full", prepare_full, check_full);
  registry.add("arange", prepare_arange, check_arange);
  registry.add("concat", prepare_concat, check_concat);
  registry.slice_writers.insert("concat");
  registry.slice_readers.insert("concat");
  registry.add("slice_scatter", prepare_slice_scatter, check_slice_scatter);
}

const KernelRegistration registration(Backend::native, add_kernels);

}  // namespace
}  // namespace tenon
