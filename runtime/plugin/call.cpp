#include "plugin/call.h"

#include <algorithm>
#include <memory>

#include "kernel/staging.h"
#include "plugin/attributes.h"
#include "plugin/fault.h"
#include "plugin/product.h"
#include "plugin/tensors.h"

namespace tenon {
namespace {

struct Call : tenon_call {
  mutable Fault fault;
};

Fault& fault_of(const tenon_call* call) { return static_cast<const Call*>(call)->fault; }

thread_local bool is_in_body = false;

int threads_of(const tenon_call* call) { return is_in_body ? 1 : call->threads; }

int lent_parallel_for(const tenon_call* call, int64_t count, int64_t grain,
                      void (*body)(void*, int64_t, int64_t, int32_t), void* data) {
  return fault_of(call).guard([&] {
    if (count <= 0) return;
    parallel_for(threads_of(call), count, grain, [&](int64_t begin, int64_t end, int worker) {
      const bool was_in_body = std::exchange(is_in_body, true);
      fault_of(call).guard([&] { body(data, begin, end, worker); });
      is_in_body = was_in_body;
    });
  });
}

int lent_matmul(const tenon_call* call, const DLTensor* a, const DLTensor* b, const DLTensor* out) {
  return fault_of(call).guard([&] { multiply(a, b, out, threads_of(call)); });
}

int fail(const tenon_call* call, const char* format, ...) {
  std::va_list values;
  va_start(values, format);
  fault_of(call).report(Error::Kind::internal, format, values);
  va_end(values);
  return TENON_ERROR_RUN;
}

// All that the runs of one kernel share.
struct Prepared {
  Prepared(const tenon_op& op, const Signature& given)
      : signature(given), attributes(op, given.attributes) {
    for (const auto* side : {&signature.inputs, &signature.outputs}) {
      for (const Layout& layout : *side) tensors.push_back(dlpack_tensor(layout, nullptr));
    }
  }

  Call call(const DLTensor* operands, void* scratch) const {
    return {{operands, attributes.entries.data(), operands + signature.inputs.size(), scratch,
             signature.threads, lent_parallel_for, lent_matmul, fail}};
  }

  const Signature signature;
  const AttributeTable attributes;
  std::vector<DLTensor> tensors;
};

Kernel row_major_kernel(const tenon_op& op, const Signature& signature, bool plain) {
  const auto prepared = std::make_shared<const Prepared>(op, signature);
  int64_t bytes = 0;
  if (op.scratch_bytes && !plain) {
    const Call call = prepared->call(prepared->tensors.data(), nullptr);
    bytes = op.scratch_bytes(&call);
    call.fault.finish(bytes < 0 ? TENON_ERROR_RUN : TENON_OK);
  }
  Kernel kernel{.note = "plug-in"};
  const auto scratch = kernel.scratch.reserve(bytes);
  const auto table = kernel.scratch.reserve<DLTensor>(std::ssize(prepared->tensors));
  kernel.run = [=, function = plain ? op.plain_kernel : op.kernel](const Arguments& arguments) {
    DLTensor* next = table(arguments);
    std::ranges::copy(prepared->tensors, next);
    for (const auto& side : {arguments.inputs, arguments.outputs}) {
      for (const Operand& operand : side) next++->data = operand.data;
    }
    const Call call = prepared->call(table(arguments), scratch(arguments));
    call.fault.finish(function(&call));
  };
  return kernel;
}

Layout row_major(const Layout& layout) { return Layout::row_major(layout.dtype, layout.shape); }

}  // namespace

Kernel plugin_kernel(const tenon_op& op, const Signature& signature, bool plain) {
  if (signature.in_place) return decline("a plug-in's op does not run in place");
  // An empty operand has nothing to copy.
  const Signature given =
      with_layouts(signature, [](const Layout& x) { return x.numel() ? x : row_major(x); });
  return staged(given, with_layouts(signature, row_major),
                [&](const Signature& wanted) { return row_major_kernel(op, wanted, plain); });
}

}  // namespace tenon
