#include "backends/onednn/known_bugs.h"

#include <omp.h>

#include <numeric>
#include <tuple>

#include "backends/onednn/jit_leak.h"
#include "backends/onednn/switches.h"

namespace tenon::onednn {
namespace {

// The name of an implementation includes the names of those that it calls, joined by "+".
bool name_contains(const dnnl::primitive_desc_base& descriptor, std::string_view part) {
  return std::string_view(descriptor.impl_info_str()).find(part) != std::string_view::npos;
}

bool name_starts_with(const dnnl::primitive_desc_base& descriptor, std::string_view prefix) {
  return std::string_view(descriptor.impl_info_str()).starts_with(prefix);
}

dnnl::memory::desc first_nonzero(const dnnl::memory::desc& a, const dnnl::memory::desc& b) {
  return a.is_zero() ? b : a;
}

// A convolution as its primitive descriptor gives it. The sizes have one entry per spatial axis.
struct ConvolutionProblem {
  explicit ConvolutionProblem(const dnnl::primitive_desc& descriptor)
      : stride(descriptor.get_strides()),
        padding(descriptor.get_padding_l()),
        gaps(descriptor.get_dilations()) {
    const auto source = first_nonzero(descriptor.src_desc(), descriptor.diff_src_desc());
    const Dims source_shape = source.get_dims();
    const Dims weight_shape =
        first_nonzero(descriptor.weights_desc(), descriptor.diff_weights_desc()).get_dims();
    image.assign(source_shape.begin() + 2, source_shape.end());
    kernel.assign(weight_shape.end() - std::ssize(image), weight_shape.end());
    input_channels = source_shape[1];
    is_bfloat16 = source.get_data_type() == dnnl::memory::data_type::bf16;
  }

  Dims stride, padding, gaps, image, kernel;
  int64_t input_channels;
  bool is_bfloat16;
};

// Each of the following functions returns the reason not to use an implementation, or null.

// The first two bugs are still present in 3.13.
const char* find_weight_gradient_bug(const dnnl::primitive_desc& descriptor,
                                     const ConvolutionProblem& problem) {
  // A strided 1x1 kernel first gathers the pixels that it reads. It computes offsets in that buffer
  // as if every pixel had a full SIMD vector of channels, so with fewer it writes past the end.
  constexpr int64_t kMaxVectorChannels = 16;
  if (name_contains(descriptor, "_1x1:") && product(problem.stride) > 1 &&
      problem.input_channels < kMaxVectorChannels) {
    return "oneDNN overruns a buffer in the gradient of a strided 1x1 weight with few channels";
  }

  // The loop over depth assumes that the first window past the front padding fits in the volume.
  // The float32 kernel gets this right only at stride 1.
  if (name_starts_with(descriptor, "jit") && problem.image.size() == 3 &&
      (problem.is_bfloat16 || problem.stride[0] > 1)) {
    const int64_t window_depth = (problem.kernel[0] - 1) * (problem.gaps[0] + 1) + 1;
    if (problem.padding[0] > 0 && problem.image[0] < window_depth + problem.stride[0] - 1) {
      return "oneDNN gets the weight gradient wrong for a padded volume this shallow";
    }
  }

  // The bfloat16 kernels transpose an image into blocks of 16 channels, with 32-bit offsets.
  if (problem.is_bfloat16 && has_bug_fixed_in(3, 8, 0) &&
      product(problem.image) * kMaxVectorChannels * sizeof(float) > INT32_MAX) {
    return "oneDNN before 3.8 overflows its offsets in a bfloat16 image this large";
  }

  // The search for a block of rows never ends if a single row exceeds the cache.
  if (name_starts_with(descriptor, "jit:") && name_contains(descriptor, "amx") &&
      has_bug_fixed_in(3, 6, 0)) {
    return "oneDNN before 3.6 may hang in its older AMX weight gradient";
  }
  return nullptr;
}

// The brgemm deconvolution may take the filter one row at a time. With a stride, some of those rows
// overlap no input, and each of them then adds the bias. The last axis is never split in that way.
const char* find_deconvolution_bug(const dnnl::primitive_desc& descriptor,
                                   const ConvolutionProblem& problem) {
  const bool has_strided_rows = product(problem.stride) > problem.stride.back();
  if (name_starts_with(descriptor, "brg") && has_strided_rows && has_bug_fixed_in(3, 3, 0)) {
    return "oneDNN before 3.3 may add the bias of a strided transposed convolution several times";
  }
  return nullptr;
}

// Other directions run on these forward kernels when their stride is 1.
const char* find_amx_forward_bug(const dnnl::primitive_desc& descriptor,
                                 const ConvolutionProblem& problem) {
  // The kernel that gathers input pixels skips a depth plane when a block ends just after one.
  if (name_contains(descriptor, "brgconv_1x1:") && problem.image.size() == 3 &&
      has_bug_fixed_in(3, 3, 4)) {
    return "oneDNN before 3.3.4 may read the wrong plane in a 3-d 1x1 convolution on AMX";
  }
  if (name_contains(descriptor, "jit_1x1:") && has_bug_fixed_in(3, 3, 5)) {
    return "oneDNN before 3.3.5 mishandles the last pixels in its older AMX 1x1 convolution";
  }
  // The general brgemm convolution has the second name from 3.5 on.
  if (!name_contains(descriptor, "brgconv:") && !name_contains(descriptor, "brg_conv_fwd:")) {
    return nullptr;
  }

  // oneDNN folds a factor common to the kernel's width and its stride into the channels. The packed
  // weights keep the same layout under that change only if the channels fill whole tile rows.
  constexpr int64_t kTileRowChannels = 32;
  const bool may_fold =
      problem.padding.back() == 0 && std::gcd(problem.kernel.back(), problem.stride.back()) > 1;
  const bool is_even = problem.input_channels % 2 == 0;
  if (may_fold && is_even && problem.input_channels % kTileRowChannels != 0 &&
      has_bug_fixed_in(3, 6, 0)) {
    return "oneDNN before 3.6 misreads the weights of this strided convolution on AMX";
  }

  // The buffer for the padded input leaves out the rows that the stride skips, but the copy does
  // not.
  for (size_t axis = 0; axis + 1 < problem.stride.size(); ++axis) {
    if (problem.stride[axis] > problem.kernel[axis] && has_bug_fixed_in(3, 13, 0)) {
      return "oneDNN before 3.13 overruns a buffer on AMX if the stride exceeds the kernel";
    }
  }
  return nullptr;
}

const char* find_convolution_bug(const dnnl::primitive_desc& descriptor) {
  const ConvolutionProblem problem(descriptor);
  if (descriptor.get_prop_kind() == dnnl::prop_kind::backward_weights) {
    return find_weight_gradient_bug(descriptor, problem);
  }
  if (descriptor.get_kind() == dnnl::primitive::kind::deconvolution) {
    if (const char* reason = find_deconvolution_bug(descriptor, problem)) return reason;
  }
  return name_contains(descriptor, "amx") ? find_amx_forward_bug(descriptor, problem) : nullptr;
}

}  // namespace

bool has_bug_fixed_in(int major, int minor, int patch) {
  const dnnl::version_t& loaded = *dnnl::version();
  return workarounds_enabled() &&
         std::tuple(loaded.major, loaded.minor, loaded.patch) < std::tuple(major, minor, patch);
}

// The brgemm matmul splits a long inner dimension among threads when its first operand is
// transposed. The buffers for the partial sums hold one matrix, so a batch overwrites them.
void avoid_matmul_bugs(const Signature& signature, const dnnl::primitive_desc& descriptor) {
  if (!has_bug_fixed_in(3, 2, 1) || !name_contains(descriptor, "brg")) return;
  const Layout &a = signature.inputs[0], &y = signature.outputs[0];
  const bool is_batched = y.numel() > y.shape.end()[-2] * y.shape.back();
  const bool is_transposed = a.strides.end()[-2] == 1;
  const bool may_split = signature.threads > 1 && a.shape.back() >= 2048;
  require(!(is_batched && is_transposed && may_split),
          "oneDNN before 3.2.1 gets a batched matmul wrong if its transposed operand is long");
}

dnnl::primitive_desc avoid_convolution_bugs(dnnl::primitive_desc descriptor) {
  if (!workarounds_enabled()) return descriptor;
  while (true) {
    const char* reason = find_convolution_bug(descriptor);
    if (!reason && has_bug_fixed_in(3, 4, 0) && !fits_jit_leak_budget(descriptor)) {
      reason = "oneDNN would never free the code for yet another shape";
    }
    if (!reason) return descriptor;
    const auto lock = lock_descriptor_creation();
    require(descriptor.next_impl(), reason);
  }
}

std::unique_lock<std::mutex> lock_descriptor_creation() {
  static auto* mutex = new ForkSafeMutex;
  if (!has_bug_fixed_in(3, 4, 2)) return {};
  return std::unique_lock<std::mutex>(*mutex);
}

// The AMX convolution loads whole tiles, so it may read some rows past a thread's copy of the input
// and then discard them. One more thread's share of the scratchpad is enough to hold those rows.
int64_t padded_scratchpad_bytes(const dnnl::primitive_desc_base& descriptor) {
  const auto bytes = static_cast<int64_t>(descriptor.scratchpad_desc().get_size());
  const bool reads_past_end =
      name_contains(descriptor, "brgconv:avx512_core_amx") && has_bug_fixed_in(3, 3, 0);
  return reads_past_end ? bytes + bytes / omp_get_max_threads() : bytes;
}

}  // namespace tenon::onednn
