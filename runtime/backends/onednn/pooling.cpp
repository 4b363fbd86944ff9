// Max and average pooling on channels-last data, forward and backward.
#include <algorithm>

#include "backends/onednn/primitive.h"
#include "backends/onednn/special_values.h"
#include "kernel/window.h"

namespace tenon::onednn {
namespace {

using enum dnnl::algorithm;
constexpr auto kInference = dnnl::prop_kind::forward_inference;
constexpr auto kTraining = dnnl::prop_kind::forward_training;

// Over a larger window, oneDNN's float32 sum loses accuracy. Its JIT code also grows with the
// width.
constexpr int64_t kMaxWindowSize = 1 << 12;
// The largest finite bfloat16, which is just below the largest finite float32.
constexpr float kMaxFinite = 0x1.fep127f;

// The pooling from `x` to `y` in oneDNN's terms. The constructor declines unless the windows have
// one size and are evenly spaced, which adaptive pooling does not guarantee.
class PoolGeometry {
 public:
  PoolGeometry(const Signature& signature, const Layout& x, const Layout& y)
      : src_(to_memory_desc(x)), dst_(to_memory_desc(y)) {
    for (int axis = 0; axis < x.rank() - 2; ++axis) {
      add_axis(signature, axis, x.shape[axis + 2], y.shape[axis + 2]);
    }
    require(product(kernel_) <= kMaxWindowSize, "the window is too large for oneDNN");
  }

  // The averaging algorithm whose divisor matches the op's in every window.
  dnnl::algorithm average_algorithm() const {
    require(divides_by_kernel_ || divides_by_data_,
            "oneDNN would count the overhang of ceil_mode as padding");
    return divides_by_kernel_ ? pooling_avg_include_padding : pooling_avg_exclude_padding;
  }

  dnnl::pooling_forward::primitive_desc forward(dnnl::prop_kind kind,
                                                dnnl::algorithm algorithm) const {
    return {engine(),
            kind,
            algorithm,
            src_,
            dst_,
            stride_,
            kernel_,
            dilation_gaps_,
            padding_before_,
            padding_after_,
            make_attributes()};
  }

  dnnl::pooling_backward::primitive_desc backward(dnnl::algorithm algorithm) const {
    return {engine(),
            algorithm,
            src_,
            dst_,
            stride_,
            kernel_,
            dilation_gaps_,
            padding_before_,
            padding_after_,
            forward(kTraining, algorithm),
            make_attributes()};
  }

 private:
  // Adds a spatial axis of `size` inputs and `count` windows.
  void add_axis(const Signature& signature, int axis, int64_t size, int64_t count) {
    const std::vector<Window> windows = pooling_windows(signature, axis, size, count);
    const bool is_adaptive = signature.dims("kernel").empty();
    const int64_t kernel = is_adaptive ? windows[0].end : signature.dims("kernel")[axis];
    const int64_t spacing = count > 1 ? windows[1].start : size;
    const int64_t stride = is_adaptive ? spacing : signature.dims("stride")[axis];
    const int64_t padding = is_adaptive ? 0 : signature.dims("padding")[axis];
    require(windows[0].step == 1, "oneDNN has only its slow reference code for dilated pooling");
    for (int64_t i = 0; i < count; ++i) {
      const Window& window = windows[i];
      const int64_t first = i * stride - padding;
      const bool is_regular = window.start == std::max<int64_t>(first, 0) &&
                              window.end == std::min(first + kernel, size);
      require(is_regular && stride > 0, "oneDNN has no windows of unequal size or spacing");
      divides_by_kernel_ &= window.divisor == kernel;
      divides_by_data_ &= window.divisor == window.end - window.start;
    }
    kernel_.push_back(kernel);
    stride_.push_back(stride);
    dilation_gaps_.push_back(0);
    padding_before_.push_back(padding);
    const int64_t last_window_end = (count - 1) * stride - padding + kernel;
    padding_after_.push_back(std::max<int64_t>(last_window_end - size, 0));
  }

  MemoryDesc src_, dst_;
  Dims kernel_, stride_, dilation_gaps_, padding_before_, padding_after_;
  // Whether every divisor is the size of the kernel, or the number of inputs inside the window.
  bool divides_by_kernel_ = true;
  bool divides_by_data_ = true;
};

// The backward pass runs in float32, since oneDNN would otherwise accumulate the gradients of
// overlapping windows in bfloat16.
Signature backward_layouts(Signature signature) {
  return with_layouts(std::move(signature), [](const Layout& layout) {
    return Layout::channels_last(DType::f32, layout.shape);
  });
}

// Returns a function that writes the window maxima of `x` to `y`. If `descriptor` is for training,
// the function also writes their indices.
auto make_max_pool(Kernel& kernel, const Signature& signature,
                   const dnnl::primitive_desc& descriptor, const Layout& maxima) {
  const Primitive pool(kernel, descriptor, {DNNL_ARG_SRC, DNNL_ARG_DST, DNNL_ARG_WORKSPACE});
  return [=, guard = NanGuard(signature), threads = signature.threads](
             const KernelArgs& args, const void* x, void* y, void* indices) {
    guard(args, [&] { pool(args, {x, y, indices}); });
    // oneDNN's running maximum starts at the lowest finite number, so it returns that number for a
    // window that holds only -inf.
    if (!args.fallback_reason && magnitude_range(y, maxima, threads).max >= kMaxFinite) {
      args.fallback_reason = "oneDNN would lose an infinity in this data";
    }
  };
}

void require_fits_in_cache(const Signature& signature) {
  constexpr int64_t kMaxCachedElements = 1 << 21;
  require_for_speed(signature, signature.inputs.back().numel() <= kMaxCachedElements,
                    "the native kernel is faster beyond the cache");
}

Kernel prepare_max_pool(const Signature& signature) {
  require_fits_in_cache(signature);
  const PoolGeometry geometry(signature, signature.inputs[0], signature.outputs[0]);
  Kernel kernel;
  const auto max_pool = make_max_pool(kernel, signature, geometry.forward(kInference, pooling_max),
                                      signature.outputs[0]);
  kernel.run = [=](const KernelArgs& args) {
    max_pool(args, args.input(0), args.output(), nullptr);
  };
  return kernel;
}

// The op receives no indices, so the kernel repeats the forward pass to fill oneDNN's workspace.
Kernel prepare_max_pool_backward(const Signature& signature) {
  require_fits_in_cache(signature);
  const Layout& y = signature.inputs[0];
  const PoolGeometry geometry(signature, signature.inputs[1], y);
  const auto forward = geometry.forward(kTraining, pooling_max);
  Kernel kernel;
  const Primitive scatter(kernel, geometry.backward(pooling_max),
                          {DNNL_ARG_DIFF_DST, DNNL_ARG_WORKSPACE, DNNL_ARG_DIFF_SRC});
  const auto max_pool = make_max_pool(kernel, signature, forward, y);
  const auto maxima = kernel.scratch.reserve(y.bytes());
  const auto indices = kernel.scratch.reserve(forward.workspace_desc().get_size());
  kernel.run = [=](const KernelArgs& args) {
    max_pool(args, args.input(1), maxima(args), indices(args));
    if (!args.fallback_reason) scatter(args, {args.input(0), indices(args), args.output()});
  };
  return kernel;
}

Kernel make_average_kernel(const dnnl::primitive_desc& descriptor, int input_arg_id,
                           int output_arg_id) {
  Kernel kernel;
  const Primitive pool(kernel, descriptor, {input_arg_id, output_arg_id});
  kernel.run = [=](const KernelArgs& args) { pool(args, {args.input(0), args.output()}); };
  return kernel;
}

Kernel prepare_avg_pool(const Signature& signature) {
  const PoolGeometry geometry(signature, signature.inputs[0], signature.outputs[0]);
  return make_average_kernel(geometry.forward(kInference, geometry.average_algorithm()),
                             DNNL_ARG_SRC, DNNL_ARG_DST);
}

Kernel prepare_avg_pool_backward(const Signature& signature) {
  const PoolGeometry geometry(signature, signature.outputs[0], signature.inputs[0]);
  return make_average_kernel(geometry.backward(geometry.average_algorithm()), DNNL_ARG_DIFF_DST,
                             DNNL_ARG_DIFF_SRC);
}

void add_kernels(Registry& registry) {
  offer(registry, "max_pool", all_channels_last, prepare_max_pool, pooling_saving);
  offer(registry, "max_pool_backward", backward_layouts, prepare_max_pool_backward);
  offer(registry, "avg_pool", all_channels_last, prepare_avg_pool, pooling_saving);
  offer(registry, "avg_pool_backward", backward_layouts, prepare_avg_pool_backward);
}

const KernelRegistration registration(Backend::onednn, add_kernels);

}  // namespace
}  // namespace tenon::onednn
