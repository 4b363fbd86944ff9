// The op `attention`: its shape check, and the choice between the kernel for many queries
// (attention_panels.cpp) and the kernel for a few (attention_rows.cpp).
#include "backends/native/vector/attention.h"

#include "kernel/registry.h"
#include "kernel/staging.h"

namespace tenon::TENON_ISA {
namespace {

Kernel prepare(const Signature& s) {
  const DType type = compute_dtype(s.outputs[0].dtype);
  Signature required = with_layouts(
      s, [&](const Layout& x) { return x.dtype == type ? x : Layout::row_major(type, x.shape); });
  Layout& out = required.outputs[0];
  if (out.strides.back() != 1) out = Layout::row_major(type, out.shape);
  return visit_floating(type, [&]<class T>() {
    // A panel has a SIMD lane for each query, so with few queries most of its lanes would be idle.
    const bool has_few_queries = out.shape.end()[-2] <= kLanes<T> / 2;
    return with_staging(s, required,
                        has_few_queries ? row_attention_kernel<T> : panel_attention_kernel<T>);
  });
}

void check_attention(const Signature& s) {
  const Layout& q = s.inputs[0];
  const Layout& k = s.inputs[1];
  const Layout& v = s.inputs[2];
  check(q.rank() >= 2 && k.rank() == q.rank() && v.rank() == q.rank(),
        "inputs with the same number of axes, which is at least two");
  const auto matrices = [&](const Dims& batch, int64_t rows, int64_t columns) {
    return with_size(with_size(batch, q.rank() - 2, rows), q.rank() - 1, columns);
  };
  Dims key_batch = q.shape;
  if (q.rank() > 2 && k.shape.end()[-3] > 0 && q.shape.end()[-3] % k.shape.end()[-3] == 0) {
    key_batch.end()[-3] = k.shape.end()[-3];
  }
  const int64_t queries = q.shape.end()[-2];
  const int64_t keys = k.shape.end()[-2];
  check_tensor("the keys", k, q.dtype, matrices(key_batch, keys, q.shape.back()));
  check_tensor("the values", v, q.dtype, matrices(key_batch, keys, v.shape.back()));
  if (s.inputs.size() > 3) {
    check_tensor("the mask", s.inputs[3], q.dtype, matrices(q.shape, queries, keys));
  }
  check_tensor("the output", s.outputs[0], q.dtype, matrices(q.shape, queries, v.shape.back()));
}

void add_kernels(Registry& registry) { registry.add("attention", prepare, check_attention); }

const KernelRegistration registration(kIsa, add_kernels);

}  // namespace
}  // namespace tenon::TENON_ISA
