#include "backends/onednn/known_bugs.h"

#include <tuple>

#include "backends/onednn/switches.h"

namespace tenon::onednn {
namespace {

bool is_implemented_by(const dnnl::primitive_desc& descriptor, std::string_view prefix) {
  return std::string_view(descriptor.impl_info_str()).starts_with(prefix);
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
  if (!has_bug_fixed_in(3, 2, 1) || !is_implemented_by(descriptor, "brg")) return;
  const Layout &a = signature.inputs[0], &y = signature.outputs[0];
  const bool is_batched = y.numel() > y.shape.end()[-2] * y.shape.back();
  const bool is_transposed = a.strides.end()[-2] == 1;
  const bool may_split = signature.threads > 1 && a.shape.back() >= 2048;
  require(!(is_batched && is_transposed && may_split),
          "oneDNN before 3.2.1 gets a batched matmul wrong if its transposed operand is long");
}

// The brgemm deconvolution may take the filter one row at a time. With a stride, some of those rows
// meet no input, and each of them then adds the bias. The last axis is never split in that way.
dnnl::primitive_desc avoid_deconvolution_bugs(const Signature& signature,
                                              dnnl::primitive_desc descriptor) {
  const Dims& stride = signature.dims("stride");
  const bool has_strided_rows = product(stride) > stride.back();
  if (!has_strided_rows || !has_bug_fixed_in(3, 3, 0)) return descriptor;
  while (is_implemented_by(descriptor, "brg")) {
    require(descriptor.next_impl(),
            "oneDNN before 3.3 may add the bias of a strided transposed convolution several times");
  }
  return descriptor;
}

}  // namespace tenon::onednn
