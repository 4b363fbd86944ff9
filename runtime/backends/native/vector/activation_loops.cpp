// The SIMD loops of `InPlaceActivation`, one for each activation that an epilogue can have.
#include "backends/native/vector/epilogue.h"
#include "backends/native/vector/math.h"
#include "kernel/registry.h"

namespace tenon::TENON_ISA {
namespace {

template <class T, class Activation>
[[gnu::flatten]] void apply_in_place(const InPlaceActivation& options, void* values, int64_t rows,
                                     int64_t columns, int64_t pitch) {
  const Vector<T> parameter = splat<T>(options.parameter);
  const Vector<T> scale = splat<T>(options.scale);
  // Adding -0 changes no value, whereas adding +0 would turn -0 into +0.
  const Vector<T> shift = splat<T>(options.shift == 0 ? -0.0 : options.shift);
  const auto finish = [&](Vector<T> x) { return Activation()(x, parameter) * scale + shift; };
  if (pitch == columns) columns *= std::exchange(rows, 1);
  for (T* row = static_cast<T*>(values); rows-- > 0; row += pitch) {
    for (int64_t j = 0; j < columns; j += kLanes<T>) {
      store_up_to(row + j, finish(load_up_to(row + j, columns - j)), columns - j);
    }
  }
}

struct ActivationEntry {
  template <class Activation>
  constexpr ActivationEntry(std::string_view name, Activation)
      : name(name),
        f32(apply_in_place<float, Activation>),
        f64(apply_in_place<double, Activation>) {}

  std::string_view name;
  InPlaceActivation::Function f32, f64;
};

constexpr ActivationEntry kActivations[]{
    {"none", [](auto x, auto) { return x; }},
    {"tanh", [](auto x, auto) { return tanh(x); }},
    {"gelu", [](auto x, auto) { return gelu(x); }},
    {"gelu_tanh", [](auto x, auto) { return gelu_tanh(x); }},
    {"sigmoid", [](auto x, auto) { return sigmoid(x); }},
    {"silu", [](auto x, auto) { return x * sigmoid(x); }},
    {"leaky_relu", [](auto x, auto slope) { return x > 0 ? x : x * slope; }},
    {"hardswish",
     []<class V>(V x, V) {
       const V gate = x * constant<V>(1.0 / 6) + constant<V>(0.5);
       return x * (x <= -3 ? V{} : clamp_max(gate, 1));
     }},
};

InPlaceActivation::Function find_activation(std::string_view name, DType dtype) {
  const auto* entry = std::ranges::find(kActivations, name, &ActivationEntry::name);
  if (entry == std::end(kActivations)) {
    throw Error(Error::Kind::internal, "there is no loop for the activation " + std::string(name));
  }
  return dtype == DType::f64 ? entry->f64 : entry->f32;
}

void add_kernels(Registry& registry) { registry.find_activation = find_activation; }

const KernelRegistration registration(kIsa, add_kernels);

}  // namespace
}  // namespace tenon::TENON_ISA
