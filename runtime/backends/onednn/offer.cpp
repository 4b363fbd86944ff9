#include "backends/onednn/offer.h"

#include <omp.h>

#include <algorithm>

#include "backends/onednn/spot_check/spot_check.h"

namespace tenon::onednn {
namespace {

// oneDNN's generated code holds offsets, and products of attributes and sizes, in 32 bits.
constexpr int64_t kMostBytes = INT32_MAX, kLargestAttribute = 1 << 14;
constexpr int64_t kFewestMultiplyAdds = 4096;

struct Declined {
  const char* reason;
};

bool has(dnnl::cpu_isa isa) {
  // The number of an instruction set holds the bits of all those that it includes.
  const auto wanted = static_cast<unsigned>(isa);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & wanted) == wanted;
}

bool has_bfloat16() { return has(dnnl::cpu_isa::avx512_core_bf16); }

void require_supported(const Layout& layout, bool ignore_cost) {
  require(is_floating(layout.dtype), "oneDNN does not compute exactly on integers");
  require(layout.dtype != DType::f64, "oneDNN has no float64 on a CPU");
  require(layout.dtype != DType::f16, "oneDNN has no fast float16 on most CPUs");
  const bool emulates = ignore_cost && has(dnnl::cpu_isa::avx512_core);
  require(layout.dtype != DType::bf16 || has_bfloat16() || emulates,
          "this CPU has no bfloat16 instructions");
  // oneDNN accumulates a bfloat16 tensor in float32, so that size counts.
  require(layout.numel() <= kMostBytes / int64_t{sizeof(float)},
          "oneDNN cannot safely address a tensor of 2 GiB");
}

void require_supported(const Signature& signature) {
  for (const Layout& layout : signature.inputs) require_supported(layout, signature.ignore_cost);
  for (const Layout& layout : signature.outputs) require_supported(layout, signature.ignore_cost);
  for (const auto& [name, value] : signature.attributes) {
    if (const auto* sizes = std::get_if<Dims>(&value)) {
      const auto fits = [](int64_t size) { return size <= kLargestAttribute; };
      require(std::ranges::all_of(*sizes, fits), "the window is too large for oneDNN");
    }
  }
}

// How many of `threads` OpenMP would give a parallel region that started here.
int granted(int threads) {
  const bool has_team = omp_get_level() == 0 && omp_get_max_active_levels() > 0;
  return has_team ? std::min(threads, omp_get_thread_limit()) : 1;
}

// oneDNN divides its work when it makes a primitive. A smaller team leaves some undone, or hangs.
Kernel on_whole_team(Kernel kernel, int threads) {
  if (!kernel || threads == 1) return kernel;
  kernel.run = [run = std::move(kernel.run), threads](const Arguments& a) {
    if (granted(threads) < threads) {
      a.refusal = "oneDNN cannot have its threads within another OpenMP region";
      return;
    }
    const struct FixedTeams {
      FixedTeams() { omp_set_dynamic(false); }
      ~FixedTeams() { omp_set_dynamic(was_dynamic); }
      const bool was_dynamic = omp_get_dynamic();
    } fixed;
    run(a);
  };
  return kernel;
}

void set_up_library(Registry& registry) {
  // Whole kernels are cached above, within a budget in bytes.
  dnnl::set_primitive_cache_capacity(0);
  const dnnl::version_t& version = *dnnl::version();
  registry.facts["version"] = std::to_string(version.major) + "." + std::to_string(version.minor) +
                              "." + std::to_string(version.patch);
  registry.facts["bfloat16"] = has_bfloat16() ? "yes" : "no";
}

const KernelFile file(Backend::onednn, set_up_library);

}  // namespace

void offer(Registry& registry, std::string op, Signature (*wanted)(Signature),
           KernelFactory prepare) {
  registry.add(std::move(op), [=](const Signature& signature) {
    try {
      require_supported(signature);
      Signature inner = wanted(signature);
      inner.in_place = signature.in_place && inner.outputs == signature.outputs;
      inner.threads = granted(signature.threads);
      const ThreadScope scope(inner.threads);
      const auto checked = [&](const Signature& s) { return prepare_spot_checked(s, prepare); };
      return on_whole_team(staged(signature, inner, checked), inner.threads);
    } catch (const Declined& declined) {
      return decline(declined.reason);
    } catch (const dnnl::error& error) {
      if (error.status == dnnl_out_of_memory) throw std::bad_alloc();
      return decline("oneDNN has no code for these shapes and attributes");
    }
  });
}

void require(bool condition, const char* reason) {
  if (!condition) throw Declined{reason};
}

void require_gain(const Signature& signature, bool condition, const char* reason) {
  require(condition || signature.ignore_cost, reason);
}

void require_large_product(const Signature& signature, int64_t depth) {
  require_gain(signature, signature.outputs[0].numel() * depth >= kFewestMultiplyAdds,
               "the native kernel is faster on a product this small");
}

Layout row_major(const Layout& layout) { return Layout::row_major(layout.dtype, layout.shape); }

Layout channels_last(const Layout& layout) {
  return Layout::channels_last(layout.dtype, layout.shape);
}

Layout compact(const Layout& layout) {
  return Layout::dense(layout.dtype, layout.shape, layout.order());
}

Signature all_channels_last(Signature signature) {
  return with_layouts(std::move(signature), channels_last);
}

}  // namespace tenon::onednn
