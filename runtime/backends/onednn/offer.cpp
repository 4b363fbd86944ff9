#include "backends/onednn/offer.h"

#include <omp.h>

#include <algorithm>

#include "backends/onednn/spot_check/spot_check.h"

namespace tenon::onednn {
namespace {

// oneDNN's JIT code holds offsets, and products of attributes and sizes, in 32 bits.
constexpr int64_t kMaxTensorBytes = INT32_MAX;
constexpr int64_t kMaxWindowAttribute = 1 << 14;

constexpr int64_t kMinMultiplyAdds = 4096;

// `require` throws this, and `offer` catches it.
struct Declined {
  const char* reason;
};

bool cpu_supports(dnnl::cpu_isa isa) {
  // Each value of the enum is a bit mask that contains the masks of all narrower instruction sets.
  const auto required = static_cast<unsigned>(isa);
  const auto available = static_cast<unsigned>(dnnl::get_effective_cpu_isa());
  return (available & required) == required;
}

bool has_bfloat16() { return cpu_supports(dnnl::cpu_isa::avx512_core_bf16); }

void require_supported(const Layout& layout, bool ignore_cost) {
  require(is_floating(layout.dtype), "oneDNN does not compute exactly on integers");
  require(layout.dtype != DType::f64, "oneDNN has no float64 on a CPU");
  require(layout.dtype != DType::f16, "oneDNN has no fast float16 on most CPUs");
  const bool may_emulate_bfloat16 = ignore_cost && cpu_supports(dnnl::cpu_isa::avx512_core);
  require(layout.dtype != DType::bf16 || has_bfloat16() || may_emulate_bfloat16,
          "this CPU has no bfloat16 instructions");
  // oneDNN accumulates a bfloat16 tensor in float32, so the limit applies to its float32 size.
  require(layout.numel() <= kMaxTensorBytes / int64_t{sizeof(float)},
          "oneDNN cannot safely address a tensor of 2 GiB");
}

void require_supported(const Signature& signature) {
  for (const Layout& layout : signature.inputs) require_supported(layout, signature.ignore_cost);
  for (const Layout& layout : signature.outputs) require_supported(layout, signature.ignore_cost);
  for (const auto& [name, value] : signature.attributes) {
    if (const auto* sizes = std::get_if<Dims>(&value)) {
      const auto fits = [](int64_t size) { return size <= kMaxWindowAttribute; };
      require(std::ranges::all_of(*sizes, fits), "the window is too large for oneDNN");
    }
  }
}

// The number of threads that OpenMP would give a parallel region that asked for `threads` here.
int available_threads(int threads) {
  const bool may_start_team = omp_get_level() == 0 && omp_get_max_active_levels() > 0;
  return may_start_team ? std::min(threads, omp_get_thread_limit()) : 1;
}

// Turns OpenMP's dynamic adjustment of the thread count off while it exists.
class FixedTeamScope {
 public:
  FixedTeamScope() { omp_set_dynamic(false); }
  ~FixedTeamScope() { omp_set_dynamic(was_dynamic_); }

 private:
  const bool was_dynamic_ = omp_get_dynamic();
};

// Makes a kernel run on exactly `threads` threads, or else fall back to the native kernel. oneDNN
// partitions its work when it creates a primitive, so with fewer threads it skips work or hangs.
Kernel with_fixed_team(Kernel kernel, int threads) {
  if (!kernel || threads == 1) return kernel;
  kernel.run = [run = std::move(kernel.run), threads](const KernelArgs& args) {
    if (available_threads(threads) < threads) {
      args.fallback_reason = "oneDNN cannot get its threads inside another OpenMP region";
      return;
    }
    const FixedTeamScope fixed_team;
    run(args);
  };
  return kernel;
}

void set_up_library(Registry& registry) {
  // Tenon caches whole kernels within its own memory budget, so oneDNN's cache would only add to
  // it.
  dnnl::set_primitive_cache_capacity(0);
  const dnnl::version_t& version = *dnnl::version();
  registry.facts["version"] = std::to_string(version.major) + "." + std::to_string(version.minor) +
                              "." + std::to_string(version.patch);
  registry.facts["bfloat16"] = has_bfloat16() ? "yes" : "no";
  registry.facts["amx"] = cpu_supports(dnnl::cpu_isa::avx512_core_amx) ? "yes" : "no";
}

const KernelRegistration registration(Backend::onednn, set_up_library);

}  // namespace

void offer(Registry& registry, std::string op, Signature (*choose_layouts)(Signature),
           KernelFactory prepare, SavingEstimate estimate_saving) {
  registry.add(std::move(op), [=](const Signature& signature) {
    // These two refusals recur with each new size, so they avoid the cost of an exception.
    if (signature.has_packed_weight) {
      return decline("the model has packed this weight for the native kernel");
    }
    try {
      require_supported(signature);
      if (const char* reason = why_not_worthwhile(signature, estimate_saving(signature))) {
        return decline(reason);
      }
      Signature dense_signature = choose_layouts(signature);
      dense_signature.in_place = signature.in_place && dense_signature.outputs == signature.outputs;
      dense_signature.threads = available_threads(signature.threads);
      const OmpThreadScope scope(dense_signature.threads);
      const auto prepare_checked = [&](const Signature& dense) {
        return prepare_spot_checked(dense, prepare);
      };
      return with_fixed_team(with_staging(signature, dense_signature, prepare_checked),
                             dense_signature.threads);
    } catch (const Declined& declined) {
      return decline(declined.reason);
    } catch (const dnnl::error& error) {
      if (error.status == dnnl_out_of_memory) throw std::bad_alloc();
      return decline("oneDNN has no implementation for these shapes and attributes");
    }
  });
}

void require(bool condition, const char* reason) {
  if (!condition) throw Declined{reason};
}

void require_for_speed(const Signature& signature, bool condition, const char* reason) {
  require(condition || signature.ignore_cost, reason);
}

void require_large_matmul(const Signature& signature, int64_t depth) {
  require_for_speed(signature, signature.outputs[0].numel() * depth >= kMinMultiplyAdds,
                    "the native kernel is faster on a matmul this small");
}

Layout row_major(const Layout& layout) { return Layout::row_major(layout.dtype, layout.shape); }

Layout channels_last(const Layout& layout) {
  return Layout::channels_last(layout.dtype, layout.shape);
}

Layout make_dense(const Layout& layout) {
  return Layout::dense(layout.dtype, layout.shape, layout.order());
}

Signature all_channels_last(Signature signature) {
  return with_layouts(std::move(signature), channels_last);
}

}  // namespace tenon::onednn
