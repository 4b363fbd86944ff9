#include "backends/onednn/primitive.h"

#include <omp.h>

#include <array>

#include "backends/onednn/known_bugs.h"
#include "backends/onednn/signal_stack.h"

namespace tenon::onednn {
namespace {

// Estimates a primitive's resident memory, which is mostly JIT code. The figures were measured on
// the layers of ResNet and MobileNet.
int64_t estimate_resident_bytes(dnnl::primitive::kind kind) {
  using enum dnnl::primitive::kind;
  const bool has_weights =
      kind == convolution || kind == deconvolution || kind == inner_product || kind == matmul;
  const int64_t kilobytes = has_weights ? 256 : 32;
  return kilobytes * 1024;
}

dnnl::memory::data_type to_data_type(DType dtype) {
  return dtype == DType::bf16 ? dnnl::memory::data_type::bf16 : dnnl::memory::data_type::f32;
}

void throw_if_failed(dnnl_status_t status) {
  if (status == dnnl_success) return;
  if (status == dnnl_out_of_memory) throw std::bad_alloc();
  throw Error(Error::Kind::internal,
              "oneDNN failed with status " + std::to_string(status) +
                  ". Switch oneDNN off with tenon.flags(use_onednn=False), and report this error.");
}

// One argument that the primitive uses.
struct PrimitiveArg {
  int id;
  // The argument's index among the pointers that a run receives.
  size_t index;
  MemoryDesc descriptor;
};

// The oneDNN objects that pass pointers to a primitive. A binding serves one run at a time, and
// is then reused, so that a warm run allocates nothing.
struct ArgBinding {
  explicit ArgBinding(const std::vector<PrimitiveArg>& args) {
    for (const PrimitiveArg& arg : args) {
      memories.emplace_back(arg.descriptor, engine(), nullptr);
      exec_args.push_back({arg.id, memories.back().get()});
    }
  }

  dnnl::stream stream{engine()};
  std::vector<dnnl::memory> memories;
  std::vector<dnnl_exec_arg_t> exec_args;
};

}  // namespace

struct Primitive::State {
  ~State() {
    for (auto& slot : idle_bindings) delete slot.load();
  }

  std::unique_ptr<ArgBinding> acquire_binding() {
    for (auto& slot : idle_bindings) {
      if (ArgBinding* binding = slot.exchange(nullptr)) return std::unique_ptr<ArgBinding>(binding);
    }
    return std::make_unique<ArgBinding>(args);
  }

  // The binding is destroyed if the pool is full.
  void release_binding(std::unique_ptr<ArgBinding> binding) {
    for (auto& slot : idle_bindings) {
      if (binding) binding.reset(slot.exchange(binding.release()));
    }
  }

  dnnl::primitive primitive;
  std::vector<PrimitiveArg> args;
  Scratch::Slot<std::byte> scratchpad;
  int threads = omp_get_max_threads();
  bool uses_gemm = false;
  // The pool owns these bindings. It is lock-free, because a fork could copy a lock that is held.
  std::array<std::atomic<ArgBinding*>, 8> idle_bindings{};
};

const dnnl::engine& engine() {
  static const auto* cpu = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *cpu;
}

MemoryDesc to_memory_desc(const Layout& layout) {
  return {layout.shape, to_data_type(layout.dtype), layout.strides};
}

MemoryDesc any_format_desc(const Layout& layout) {
  return {layout.shape, to_data_type(layout.dtype), dnnl::memory::format_tag::any};
}

dnnl::primitive_attr make_attributes(const dnnl::post_ops& post_ops) {
  dnnl::primitive_attr result;
  result.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  // The default math mode comes from an environment variable, which can lower float32's precision.
  result.set_fpmath_mode(dnnl::fpmath_mode::strict);
  result.set_post_ops(post_ops);
  return result;
}

Primitive::Primitive(Kernel& kernel, const dnnl::primitive_desc_base& descriptor,
                     std::vector<int> arg_ids, int workers)
    : state_(std::make_shared<State>()) {
  const std::string name = descriptor.impl_info_str();
  // A reorder runs once for each weight, so even a reference implementation is worth keeping.
  const bool is_reorder = descriptor.get_kind() == dnnl::primitive::kind::reorder;
  const bool is_reference = name.find("ref") != name.npos;
  require(is_reorder || !is_reference, "oneDNN has only its slow reference code for this");
  if (kernel.note.empty()) kernel.note = name;
  kernel.memory_bytes += estimate_resident_bytes(descriptor.get_kind());

  state_->primitive = dnnl::primitive(descriptor.get());
  state_->scratchpad = kernel.scratch.reserve(padded_scratchpad_bytes(descriptor), workers);
  state_->uses_gemm = name.find("gemm:jit") != name.npos;
  arg_ids.push_back(DNNL_ARG_SCRATCHPAD);
  for (size_t index = 0; index < arg_ids.size(); ++index) {
    const MemoryDesc memory = descriptor.query_md(dnnl::query::exec_arg_md, arg_ids[index]);
    if (!memory.is_zero()) state_->args.push_back({arg_ids[index], index, memory});
  }
}

Primitive Primitive::reorder(Kernel& kernel, const MemoryDesc& from, const MemoryDesc& to) {
  dnnl::primitive_attr options;
  options.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  const dnnl::reorder::primitive_desc descriptor(engine(), from, engine(), to, options);
  return {kernel, descriptor, {DNNL_ARG_FROM, DNNL_ARG_TO}};
}

void Primitive::operator()(const KernelArgs& arguments, std::initializer_list<const void*> pointers,
                           int worker) const {
  std::unique_ptr<ArgBinding> binding = state_->acquire_binding();
  for (size_t i = 0; i < state_->args.size(); ++i) {
    const PrimitiveArg& arg = state_->args[i];
    const void* pointer = arg.id == DNNL_ARG_SCRATCHPAD ? state_->scratchpad(arguments, worker)
                                                        : pointers.begin()[arg.index];
    throw_if_failed(
        dnnl_memory_set_data_handle(binding->exec_args[i].memory, const_cast<void*>(pointer)));
  }
  if (state_->uses_gemm) ensure_signal_stacks(state_->threads);
  const OmpThreadScope scope(state_->threads);
  throw_if_failed(dnnl_primitive_execute(state_->primitive.get(), binding->stream.get(),
                                         static_cast<int>(binding->exec_args.size()),
                                         binding->exec_args.data()));
  state_->release_binding(std::move(binding));
}

}  // namespace tenon::onednn
