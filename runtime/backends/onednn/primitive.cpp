#include "backends/onednn/primitive.h"

#include <omp.h>

#include <array>

#include "backends/onednn/known_bugs.h"
#include "backends/onednn/signal_stack.h"

namespace tenon::onednn {
namespace {

// Resident memory, mostly generated code, as measured on the layers of ResNet and MobileNet.
int64_t footprint_of(dnnl::primitive::kind kind) {
  using enum dnnl::primitive::kind;
  const bool multiplies =
      kind == convolution || kind == deconvolution || kind == inner_product || kind == matmul;
  return (multiplies ? 256 : 32) << 10;
}

dnnl::memory::data_type data_type(DType dtype) {
  return dtype == DType::bf16 ? dnnl::memory::data_type::bf16 : dnnl::memory::data_type::f32;
}

void check(dnnl_status_t status) {
  if (status == dnnl_success) return;
  if (status == dnnl_out_of_memory) throw std::bad_alloc();
  throw Error(Error::Kind::internal,
              "oneDNN failed with status " + std::to_string(status) +
                  ". Switch it off with tenon.flags(use_onednn=False), and report this.");
}

struct Parameter {
  int role;
  // Its place among a run's addresses.
  size_t place;
  Descriptor descriptor;
};

// The objects through which one run at a time hands addresses to a primitive.
struct Binding {
  explicit Binding(const std::vector<Parameter>& parameters) {
    for (const Parameter& parameter : parameters) {
      memories.emplace_back(parameter.descriptor, engine(), nullptr);
      arguments.push_back({parameter.role, memories.back().get()});
    }
  }

  dnnl::stream stream{engine()};
  std::vector<dnnl::memory> memories;
  std::vector<dnnl_exec_arg_t> arguments;
};

}  // namespace

struct Primitive::State {
  ~State() {
    for (auto& slot : idle) delete slot.load();
  }

  std::unique_ptr<Binding> borrow() {
    for (auto& slot : idle) {
      if (Binding* binding = slot.exchange(nullptr)) return std::unique_ptr<Binding>(binding);
    }
    return std::make_unique<Binding>(parameters);
  }

  void give_back(std::unique_ptr<Binding> binding) {
    for (auto& slot : idle) {
      if (binding) binding.reset(slot.exchange(binding.release()));
    }
  }

  dnnl::primitive primitive;
  std::vector<Parameter> parameters;
  Scratch::Slot<std::byte> scratchpad;
  int threads = omp_get_max_threads();
  bool uses_gemm = false;
  // Owned. There is no lock, which a fork could catch held.
  std::array<std::atomic<Binding*>, 8> idle{};
};

const dnnl::engine& engine() {
  static const auto* cpu = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *cpu;
}

Descriptor describe(const Layout& layout) {
  return {layout.shape, data_type(layout.dtype), layout.strides};
}

Descriptor any_order(const Layout& layout) {
  return {layout.shape, data_type(layout.dtype), dnnl::memory::format_tag::any};
}

dnnl::primitive_attr attributes(const dnnl::post_ops& post_ops) {
  dnnl::primitive_attr result;
  result.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  // The default follows an environment variable, which can lower float32's precision.
  result.set_fpmath_mode(dnnl::fpmath_mode::strict);
  result.set_post_ops(post_ops);
  return result;
}

Primitive::Primitive(Kernel& kernel, const dnnl::primitive_desc_base& descriptor,
                     std::vector<int> roles, int workers)
    : state_(std::make_shared<State>()) {
  const std::string name = descriptor.impl_info_str();
  // A reorder moves each weight once, so even a slow one is cheaper than declining.
  require(name.find("ref") == name.npos || descriptor.get_kind() == dnnl::primitive::kind::reorder,
          "oneDNN has only its slow reference code for this");
  if (kernel.note.empty()) kernel.note = name;
  kernel.footprint += footprint_of(descriptor.get_kind());

  state_->primitive = dnnl::primitive(descriptor.get());
  state_->scratchpad = kernel.scratch.reserve(padded_scratchpad_bytes(descriptor), workers);
  state_->uses_gemm = name.find("gemm:jit") != name.npos;
  roles.push_back(DNNL_ARG_SCRATCHPAD);
  for (size_t place = 0; place < roles.size(); ++place) {
    const Descriptor memory = descriptor.query_md(dnnl::query::exec_arg_md, roles[place]);
    if (!memory.is_zero()) state_->parameters.push_back({roles[place], place, memory});
  }
}

Primitive Primitive::reorder(Kernel& kernel, const Descriptor& from, const Descriptor& to) {
  dnnl::primitive_attr options;
  options.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  const dnnl::reorder::primitive_desc descriptor(engine(), from, engine(), to, options);
  return {kernel, descriptor, {DNNL_ARG_FROM, DNNL_ARG_TO}};
}

void Primitive::operator()(const Arguments& arguments, std::initializer_list<const void*> addresses,
                           int worker) const {
  std::unique_ptr<Binding> binding = state_->borrow();
  for (size_t i = 0; i < state_->parameters.size(); ++i) {
    const Parameter& parameter = state_->parameters[i];
    const void* address = parameter.role == DNNL_ARG_SCRATCHPAD
                              ? state_->scratchpad(arguments, worker)
                              : addresses.begin()[parameter.place];
    check(dnnl_memory_set_data_handle(binding->arguments[i].memory, const_cast<void*>(address)));
  }
  if (state_->uses_gemm) ensure_signal_stacks(state_->threads);
  const ThreadScope scope(state_->threads);
  check(dnnl_primitive_execute(state_->primitive.get(), binding->stream.get(),
                               static_cast<int>(binding->arguments.size()),
                               binding->arguments.data()));
  state_->give_back(std::move(binding));
}

}  // namespace tenon::onednn
