#include <algorithm>

#include "backends/onednn/primitive.h"
#include "backends/onednn/special_values.h"
#include "kernel/window.h"

namespace tenon::onednn {
namespace {

using enum dnnl::algorithm;
constexpr auto kInference = dnnl::prop_kind::forward_inference;
constexpr auto kTraining = dnnl::prop_kind::forward_training;

// A larger window's float32 sum loses digits, and its generated code grows with its width.
constexpr int64_t kLargestWindow = 1 << 12;
// The largest finite bfloat16, just under the largest float32.
constexpr float kLargestFinite = 0x1.fep127f;

// The pooling from `x` to `y` in oneDNN's terms: equal windows, evenly spaced.
class Geometry {
 public:
  Geometry(const Signature& s, const Layout& x, const Layout& y)
      : source_(describe(x)), destination_(describe(y)) {
    for (int axis = 0; axis < x.rank() - 2; ++axis) {
      add_axis(s, axis, x.shape[axis + 2], y.shape[axis + 2]);
    }
    require(product(kernel_) <= kLargestWindow, "the window is too large for oneDNN");
  }

  dnnl::algorithm average() const {
    require(divides_by_kernel_ || divides_by_data_,
            "oneDNN would count the overhang of ceil_mode as padding");
    return divides_by_kernel_ ? pooling_avg_include_padding : pooling_avg_exclude_padding;
  }

  dnnl::pooling_forward::primitive_desc forward(dnnl::prop_kind kind,
                                                dnnl::algorithm algorithm) const {
    return {engine(), kind,  algorithm, source_, destination_, stride_,
            kernel_,  gaps_, before_,   after_,  attributes()};
  }

  dnnl::pooling_backward::primitive_desc backward(dnnl::algorithm algorithm) const {
    return {engine(),    algorithm, source_, destination_, stride_,
            kernel_,     gaps_,     before_, after_,       forward(kTraining, algorithm),
            attributes()};
  }

 private:
  void add_axis(const Signature& s, int axis, int64_t size, int64_t count) {
    const std::vector<Window> windows = pooling_windows(s, axis, size, count);
    const bool adaptive = s.dims("kernel").empty();
    const int64_t kernel = adaptive ? windows[0].end : s.dims("kernel")[axis];
    const int64_t spacing = count > 1 ? windows[1].start : size;
    const int64_t stride = adaptive ? spacing : s.dims("stride")[axis];
    const int64_t before = adaptive ? 0 : s.dims("padding")[axis];
    require(windows[0].step == 1, "oneDNN has only its slow reference code for dilated pooling");
    for (int64_t i = 0; i < count; ++i) {
      const Window& window = windows[i];
      const int64_t first = i * stride - before;
      require(window.start == std::max<int64_t>(first, 0) &&
                  window.end == std::min(first + kernel, size) && stride > 0,
              "oneDNN has no windows of unequal size or spacing");
      divides_by_kernel_ &= window.divisor == kernel;
      divides_by_data_ &= window.divisor == window.end - window.start;
    }
    kernel_.push_back(kernel);
    stride_.push_back(stride);
    gaps_.push_back(0);
    before_.push_back(before);
    after_.push_back(std::max<int64_t>((count - 1) * stride + kernel - before - size, 0));
  }

  Descriptor source_, destination_;
  Dims kernel_, stride_, gaps_, before_, after_;
  bool divides_by_kernel_ = true, divides_by_data_ = true;
};

// oneDNN would add up the gradients of overlapping windows in bfloat16.
Signature backward_layouts(Signature s) {
  return with_layouts(std::move(s), [](const Layout& layout) {
    return Layout::channels_last(DType::f32, layout.shape);
  });
}

// Finds the maxima of `x`, and their places if `descriptor` is for training.
auto maxima_finder(Kernel& kernel, const Signature& s, const dnnl::primitive_desc& descriptor,
                   const Layout& maxima) {
  const Primitive pool(kernel, descriptor, {DNNL_ARG_SRC, DNNL_ARG_DST, DNNL_ARG_WORKSPACE});
  return [=, guard = NanGuard(s), threads = s.threads](const Arguments& a, const void* x, void* y,
                                                       void* places) {
    guard(a, [&] { pool(a, {x, y, places}); });
    // The search starts from the lowest finite number, which a window of -inf never beats.
    if (!a.refusal && magnitudes(y, maxima, threads).greatest >= kLargestFinite) {
      a.refusal = "oneDNN would lose an infinity in this data";
    }
  };
}

void require_cached_image(const Signature& s) {
  require_gain(s, s.inputs.back().numel() <= 1 << 21,
               "the native kernel is faster beyond the cache");
}

Kernel prepare_max_pool(const Signature& s) {
  require_cached_image(s);
  const Geometry g(s, s.inputs[0], s.outputs[0]);
  Kernel kernel;
  const auto find = maxima_finder(kernel, s, g.forward(kInference, pooling_max), s.outputs[0]);
  kernel.run = [=](const Arguments& a) { find(a, a.input(0), a.output(), nullptr); };
  return kernel;
}

Kernel prepare_max_pool_backward(const Signature& s) {
  require_cached_image(s);
  const Layout& y = s.inputs[0];
  const Geometry g(s, s.inputs[1], y);
  const auto forward = g.forward(kTraining, pooling_max);
  Kernel kernel;
  const Primitive spread(kernel, g.backward(pooling_max),
                         {DNNL_ARG_DIFF_DST, DNNL_ARG_WORKSPACE, DNNL_ARG_DIFF_SRC});
  const auto find = maxima_finder(kernel, s, forward, y);
  const auto maxima = kernel.scratch.reserve(y.bytes());
  const auto places = kernel.scratch.reserve(forward.workspace_desc().get_size());
  kernel.run = [=](const Arguments& a) {
    find(a, a.input(1), maxima(a), places(a));
    if (!a.refusal) spread(a, {a.input(0), places(a), a.output()});
  };
  return kernel;
}

Kernel average_kernel(const dnnl::primitive_desc& descriptor, int from, int to) {
  Kernel kernel;
  const Primitive pool(kernel, descriptor, {from, to});
  kernel.run = [=](const Arguments& a) { pool(a, {a.input(0), a.output()}); };
  return kernel;
}

Kernel prepare_avg_pool(const Signature& s) {
  const Geometry g(s, s.inputs[0], s.outputs[0]);
  return average_kernel(g.forward(kInference, g.average()), DNNL_ARG_SRC, DNNL_ARG_DST);
}

Kernel prepare_avg_pool_backward(const Signature& s) {
  const Geometry g(s, s.outputs[0], s.inputs[0]);
  return average_kernel(g.backward(g.average()), DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_SRC);
}

void add_kernels(Registry& registry) {
  offer(registry, "max_pool", all_channels_last, prepare_max_pool);
  offer(registry, "max_pool_backward", backward_layouts, prepare_max_pool_backward);
  offer(registry, "avg_pool", all_channels_last, prepare_avg_pool);
  offer(registry, "avg_pool_backward", backward_layouts, prepare_avg_pool_backward);
}

const KernelFile file(Backend::onednn, add_kernels);

}  // namespace
}  // namespace tenon::onednn
