// The SIMD loops of `InPlaceActivation`, one for each activation that an epilogue can have.
//
// A polynomial is one long chain of dependent FMAs, and a CPU does not look far enough ahead to
// overlap consecutive vectors. So the loops take several vectors at once, and the smooth float32
// activations advance them in step.
#include "backends/native/vector/epilogue.h"
#include "backends/native/vector/math.h"
#include "kernel/registry.h"

namespace tenon::TENON_ISA {
namespace {

constexpr int kBatchVectors = 4;

template <class V>
using Batch = std::array<V, kBatchVectors>;

// Returns `value`, but stops the compiler from reordering its computation, and from treating it as
// a constant. A clamp to a constant would become a comparison and a blend, not one instruction.
template <class V>
[[gnu::always_inline]] inline V pinned(V value) {
  pin(value);
  return value;
}

// Applies `function` to the first vector of each batch, then to the second, and so on.
template <class V, class... Others>
[[gnu::always_inline]] inline Batch<V> map_batch(const auto& function, const Batch<V>& x,
                                                 const Others&... others) {
  Batch<V> y;
#pragma GCC unroll 8
  for (int i = 0; i < kBatchVectors; ++i) y[i] = pinned<V>(function(x[i], others[i]...));
  return y;
}

template <class V, size_t N>
[[gnu::always_inline]] inline Batch<V> polynomials(const Batch<V>& x,
                                                   const std::array<float, N>& coefficients) {
  Batch<V> y = map_batch([&](V x) { return x * coefficients[N - 1] + coefficients[N - 2]; }, x);
#pragma GCC unroll 8
  for (size_t i = 3; i <= N; ++i) {
    y = map_batch([&](V y, V x) { return y * x + coefficients[N - i]; }, y, x);
  }
  return y;
}

// A NaN passes through.
template <class V>
[[gnu::always_inline]] inline Batch<V> clamp_between(const Batch<V>& x, Lane<V> low, Lane<V> high) {
  const V lowest = pinned(splat(low));
  const V highest = pinned(splat(high));
  const Batch<V> raised = map_batch([&](V x) { return x < lowest ? lowest : x; }, x);
  return map_batch([&](V x) { return x > highest ? highest : x; }, raised);
}

// Adding this rounds a float to an integer, and leaves that integer plus the bias of an exponent in
// the low bits.
constexpr float kExponentShift = 0x1.8p23f + 127;

// 2^(x * factor) + addend. The exponent must round to at least -127, which gives zero, and to at
// most 128, which gives infinity.
template <class V>
[[gnu::always_inline]] inline Batch<V> exp2_plus(const Batch<V>& x, float factor, float addend) {
  const Batch<V> shifted = map_batch([&](V x) { return x * factor + kExponentShift; }, x);
  const Batch<V> fraction = map_batch(
      [&](V x, V shifted) { return x * factor + (kExponentShift - shifted); }, x, shifted);
  const auto scale = [&](V power, V shifted) {
    return power * reinterpret_cast<V>(bits_of(shifted) << kFractionBits<V>) + addend;
  };
  return map_batch(scale, polynomials(fraction, Approximations<float>::kExp2), shifted);
}

// x * sigmoid(gate). In float32, a sigmoid smaller than 1e-38 counts as zero.
template <class V>
[[gnu::always_inline]] inline Batch<V> gated(const Batch<V>& x, const Batch<V>& gate) {
  if constexpr (std::is_same_v<Lane<V>, float>) {
    const Batch<V> bounded = clamp_between(gate, -89, 88);
    return map_batch(std::divides<V>(), x, exp2_plus(bounded, -std::numbers::log2e_v<float>, 1));
  } else {
    return map_batch([](V x, V gate) { return x * sigmoid(gate); }, x, gate);
  }
}

// The formula of `gelu` in math.h.
template <class V>
[[gnu::always_inline]] inline Batch<V> gelus(const Batch<V>& x) {
  if constexpr (std::is_same_v<Lane<V>, float>) {
    using Constants = Approximations<float>;
    const Batch<V> magnitude = map_batch([](V x) { return abs(x); }, x);
    // Beyond kTailMax this is invalid, and zero is selected instead.
    const Batch<V> tail_estimate = exp2_plus(polynomials(magnitude, Constants::kTail), 1, -0.0f);
    const auto finish = [](V x, V tail_estimate) {
      const V tail = abs(x) < Constants::kTailMax ? tail_estimate : V{};
      return x * (bits_of(x) < 0 ? tail : 1 - tail);
    };
    return map_batch(finish, x, tail_estimate);
  } else {
    return map_batch([](V x) { return gelu(x); }, x);
  }
}

template <class T, class Activation>
[[gnu::flatten]] void apply_in_place(const InPlaceActivation& options, void* values, int64_t rows,
                                     int64_t columns, int64_t pitch) {
  using V = Vector<T>;
  const T parameter = options.parameter;
  const T scale = options.scale;
  // Adding -0 changes no value, whereas adding +0 would turn -0 into +0.
  const T shift = options.shift == 0 ? -0.0 : options.shift;
  const auto finish = [&](const Batch<T*>& vectors) {
    Batch<V> x;
#pragma GCC unroll 8
    for (int i = 0; i < kBatchVectors; ++i) x[i] = load(vectors[i]);
    x = Activation()(x, parameter);
#pragma GCC unroll 8
    for (int i = 0; i < kBatchVectors; ++i) store(vectors[i], x[i] * scale + shift);
  };
  if (pitch == columns) columns *= std::exchange(rows, 1);
  T* const first = static_cast<T*>(values);
  const int64_t whole = columns / kLanes<T> * kLanes<T>;
  const int64_t batched = columns / (kBatchVectors * kLanes<T>)*kBatchVectors * kLanes<T>;
  for (int64_t row = 0; batched > 0 && row < rows; ++row) {
    for (T *x = first + row * pitch, *end = x + batched; x < end; x += kBatchVectors * kLanes<T>) {
      finish({x, x + kLanes<T>, x + 2 * kLanes<T>, x + 3 * kLanes<T>});
    }
  }
  // The remaining columns are batched down the rows, and a partial vector goes through a copy.
  for (int64_t column = batched; column < columns; column += kLanes<T>) {
    for (int64_t row = 0; row < rows; row += kBatchVectors) {
      Batch<T*> vectors;
      T copies[kBatchVectors][kLanes<T>];
      const auto address = [&](int i) { return first + (row + i) * pitch + column; };
#pragma GCC unroll 8
      for (int i = 0; i < kBatchVectors; ++i) {
        vectors[i] = row + i < rows && column < whole ? address(i) : copies[i];
        if (vectors[i] != copies[i]) continue;
        store(copies[i], row + i < rows ? load_first(address(i), columns - whole) : V{});
      }
      finish(vectors);
      for (int i = 0; column == whole && i < kBatchVectors && row + i < rows; ++i) {
        store_first(address(i), load(copies[i]), columns - whole);
      }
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
    {"tanh", [](auto x, auto) { return map_batch([](auto x) { return tanh(x); }, x); }},
    {"gelu", [](auto x, auto) { return gelus(x); }},
    {"gelu_tanh",
     []<class V>(Batch<V> x, auto) {
       constexpr double kSlope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
       const auto cubic = [](V x) {
         return x * (constant<V>(kSlope) + constant<V>(kSlope * 0.044715) * x * x);
       };
       return gated(x, map_batch(cubic, x));
     }},
    {"sigmoid",
     []<class V>(Batch<V> x, auto) { return gated(map_batch([](V) { return V{} + 1; }, x), x); }},
    {"silu", [](auto x, auto) { return gated(x, x); }},
    {"leaky_relu",
     [](auto x, auto slope) {
       return map_batch([=](auto x) { return x > 0 ? x : x * slope; }, x);
     }},
    {"hardswish",
     []<class V>(Batch<V> x, auto) {
       const auto ramp = [](V x) { return x * constant<V>(1.0 / 6) + constant<V>(0.5); };
       return map_batch(std::multiplies<V>(), x, clamp_between(map_batch(ramp, x), 0, 1));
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
