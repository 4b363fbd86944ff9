#include "plugin/kernel_call.h"

#include <algorithm>
#include <memory>

#include "kernel/staging.h"
#include "plugin/attributes.h"
#include "plugin/deferred_error.h"
#include "plugin/dlpack.h"
#include "plugin/matmul.h"

namespace tenon {
namespace {

struct CallContext : tenon_call {
  mutable DeferredError error;
};

DeferredError& error_of(const tenon_call* call) {
  return static_cast<const CallContext*>(call)->error;
}

// Within the body of a `parallel_for`, nested loops and matmuls stay on the calling thread.
thread_local bool in_parallel_body = false;

int threads_of(const tenon_call* call) { return in_parallel_body ? 1 : call->threads; }

int host_parallel_for(const tenon_call* call, int64_t count, int64_t grain,
                      void (*body)(void*, int64_t, int64_t, int32_t), void* data) {
  return error_of(call).guard([&] {
    if (count <= 0) return;
    parallel_for(threads_of(call), count, grain, [&](int64_t begin, int64_t end, int worker) {
      const bool was_in_parallel_body = std::exchange(in_parallel_body, true);
      error_of(call).guard([&] { body(data, begin, end, worker); });
      in_parallel_body = was_in_parallel_body;
    });
  });
}

int host_matmul(const tenon_call* call, const DLTensor* a, const DLTensor* b, const DLTensor* out) {
  return error_of(call).guard([&] { matmul_for_plugin(a, b, out, threads_of(call)); });
}

int fail(const tenon_call* call, const char* format, ...) {
  std::va_list values;
  va_start(values, format);
  error_of(call).report(Error::Kind::internal, format, values);
  va_end(values);
  return TENON_ERROR_RUN;
}

// The immutable state that all runs of one kernel share.
struct PreparedCall {
  PreparedCall(const tenon_op& op, const Signature& given)
      : signature(given), attributes(op, given.attributes) {
    for (const auto* side : {&signature.inputs, &signature.outputs}) {
      for (const Layout& layout : *side) tensors.push_back(dlpack_tensor(layout, nullptr));
    }
  }

  CallContext call(const DLTensor* operands, void* scratch) const {
    return {{operands, attributes.entries.data(), operands + signature.inputs.size(), scratch,
             signature.threads, host_parallel_for, host_matmul, fail}};
  }

  const Signature signature;
  const AttributeTable attributes;
  // The inputs, then the outputs, without data. A run copies them and fills in the addresses.
  std::vector<DLTensor> tensors;
};

Kernel row_major_kernel(const tenon_op& op, const Signature& signature, bool plain) {
  const auto prepared = std::make_shared<const PreparedCall>(op, signature);
  int64_t bytes = 0;
  if (op.scratch_bytes && !plain) {
    const CallContext call = prepared->call(prepared->tensors.data(), nullptr);
    bytes = op.scratch_bytes(&call);
    call.error.rethrow_if_failed(bytes < 0 ? TENON_ERROR_RUN : TENON_OK);
  }
  Kernel kernel{.note = "plug-in"};
  const auto scratch = kernel.scratch.reserve(bytes);
  const auto table = kernel.scratch.reserve<DLTensor>(std::ssize(prepared->tensors));
  kernel.run = [=, function = plain ? op.plain_kernel : op.kernel](const KernelArgs& arguments) {
    DLTensor* next = table(arguments);
    std::ranges::copy(prepared->tensors, next);
    for (const auto& side : {arguments.inputs, arguments.outputs}) {
      for (const Operand& operand : side) next++->data = operand.data;
    }
    const CallContext call = prepared->call(table(arguments), scratch(arguments));
    call.error.rethrow_if_failed(function(&call));
  };
  return kernel;
}

Layout row_major(const Layout& layout) { return Layout::row_major(layout.dtype, layout.shape); }

}  // namespace

Kernel plugin_kernel(const tenon_op& op, const Signature& signature, bool plain) {
  if (signature.in_place) return decline("a plug-in's op does not run in place");
  // An empty operand has no elements to copy, so it is passed as if it were row-major.
  const Signature given =
      with_layouts(signature, [](const Layout& x) { return x.numel() ? x : row_major(x); });
  return with_staging(given, with_layouts(signature, row_major), [&](const Signature& required) {
    return row_major_kernel(op, required, plain);
  });
}

}  // namespace tenon
