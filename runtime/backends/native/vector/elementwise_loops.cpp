// The table of elementwise ops. Each entry is a lambda on SIMD vectors, from which a loop is
// instantiated for float, double and int64, as the entry's traits allow. elementwise_program.cpp
// handles strides, broadcasting and the other dtypes.
#include "backends/native/vector/elementwise_loops.h"

#include <algorithm>

#include "backends/native/libmvec.h"
#include "backends/native/vector/math.h"
#include "base/error.h"

namespace tenon::TENON_ISA {
namespace {

using Loop = ElementwiseLoop;

// Applies `function` to each vector. A uniform operand's offset is masked to 0, which avoids a
// branch.
template <class T, size_t... kOperand, class Function>
[[gnu::always_inline]] inline void map_vectors(std::index_sequence<kOperand...>,
                                               const LoopOperands& operands, std::byte* out,
                                               int64_t bytes, Function function) {
  const std::byte* const data[]{operands[kOperand].data...};
  const int64_t masks[]{operands[kOperand].is_uniform ? 0 : -1 ...};
  for (int64_t offset = 0; offset < bytes; offset += kVectorBytes) {
    store(
        out + offset,
        function(load(reinterpret_cast<const T*>(data[kOperand] + (offset & masks[kOperand])))...));
  }
}

// The types that an op has loops for, and whether it is expensive, takes a scalar parameter, or
// comes from libmvec.
enum LoopTraits {
  kFloats = 1,
  kIntegers = 2,
  kAll = 3,
  kCostly = 4,
  kParameter = 8,
  kLibrary = 16
};

template <class T, int kArity, int kTraits, class Function>
[[gnu::flatten]] void body(const Loop& loop, const LoopOperands& operands, std::byte* out,
                           int64_t bytes) {
  const Vector<T> parameter =
      splat<T>(std::is_integral_v<T> ? static_cast<T>(loop.integer_parameter)
                                     : static_cast<T>(loop.real_parameter));
  map_vectors<T>(
      std::make_index_sequence<kArity>(), operands, out, bytes, [&](auto... x) -> Vector<T> {
        if constexpr (kTraits & kParameter) {
          return Function()(x..., parameter);
        } else if constexpr (kTraits & kLibrary) {
          if (!loop.libmvec_function) return map_lanes(Function(), x...);
          return reinterpret_cast<Vector<T> (*)(decltype(x)...)>(loop.libmvec_function)(x...);
        } else {
          return Function()(x...);
        }
      });
}

struct LoopEntry {
  std::string_view name;
  int arity, traits;
  Loop::Body f32, f64, i64;
};

// Builds a table entry. `Function` takes vectors, followed by the parameter if the op has one. With
// kLibrary it takes scalars, and is the fallback for the libmvec function of the op's name.
template <int kArity, int kTraits, class Function>
constexpr LoopEntry op(std::string_view name, Function) {
  LoopEntry entry{name, kArity, kTraits};
  if constexpr (kTraits & kFloats) {
    entry.f32 = body<float, kArity, kTraits, Function>;
    entry.f64 = body<double, kArity, kTraits, Function>;
  }
  if constexpr (kTraits & kIntegers) entry.i64 = body<int64_t, kArity, kTraits, Function>;
  return entry;
}

// Converts a comparison mask to 1 or 0.
template <class V>
V mask_to_number(Bits<V> condition) {
  return condition ? constant<V>(1) : V{};
}

// Integer divisors are checked beforehand, so a zero reaches these functions only as padding.
constexpr auto truncated_remainder = []<class T>(T a, T b) -> T {
  if constexpr (std::is_integral_v<T>) {
    return b == 0 || b == -1 ? 0 : a % b;
  } else {
    return std::fmod(a, b);
  }
};

constexpr auto floored_remainder = []<class T>(T a, T b) -> T {
  const T remainder = truncated_remainder(a, b);
  if (remainder == 0) return b < 0 ? -T{} : T{};
  return (remainder < 0) != (b < 0) ? remainder + b : remainder;
};

constexpr auto floored_quotient = []<class T>(T a, T b) -> T {
  const T remainder = truncated_remainder(a, b);
  const T borrow = remainder != 0 && (remainder < 0) != (b < 0);
  if constexpr (std::is_integral_v<T>) {
    return b == 0 || b == -1 ? a * b : a / b - borrow;
  } else {
    if (b == 0) return a / b;
    const T quotient = (a - remainder) / b - borrow;
    const T floored = std::floor(quotient);
    return quotient == 0 ? std::copysign(T{}, a / b) : floored + (quotient - floored > T{0.5});
  }
};

constexpr auto integer_power = [](int64_t base, int64_t exponent) {
  int64_t result = exponent >= 0 || base == 1 || base == -1;
  for (uint64_t bits = exponent; bits; bits >>= 1, base *= base) result *= bits & 1 ? base : 1;
  return result;
};

constexpr auto real_power = [](auto base, auto exponent) { return std::pow(base, exponent); };

// pow, with fast paths for common scalar exponents.
template <class T>
void power_body(const Loop& loop, const LoopOperands& operands, std::byte* out, int64_t bytes) {
  const T exponent = operands[1].is_uniform ? *reinterpret_cast<const T*>(operands[1].data) : 0;
  const auto of_base = [&](auto function) {
    map_vectors<T>(std::index_sequence<0>(), operands, out, bytes, function);
  };
  if (exponent == 1) return of_base([](auto x) { return x; });
  if (exponent == 2) return of_base([](auto x) { return x * x; });
  if (exponent == 3) return of_base([](auto x) { return x * x * x; });
  if (exponent == T{0.5}) return of_base([](auto x) { return sqrt(x); });
  if (exponent == -1) return of_base([](auto x) { return 1 / x; });
  body<T, 2, kLibrary, decltype(real_power)>(loop, operands, out, bytes);
}

template <class V>
Bits<V> is_valid_shift(V count) {
  return (count & ~63) == 0;
}

constexpr int kMath = kFloats | kCostly;
constexpr int kLibm = kMath | kLibrary;

// clang-format off
constexpr LoopEntry kTable[]{
  op<1, kAll>("identity", [](auto x) { return x; }),
  op<1, kAll>("neg", [](auto x) { return -x; }),
  op<1, kAll>("abs", [](auto x) { return abs(x); }),
  op<1, kAll>("sign", []<class V>(V x) { return x == x ? mask_to_number<V>(x > 0) - mask_to_number<V>(x < 0) : x; }),
  op<1, kAll>("square", [](auto x) { return x * x; }),
  op<1, kAll>("floor", [](auto x) { return floor(x); }),
  op<1, kAll>("ceil", [](auto x) { return -floor(-x); }),
  op<1, kAll>("round", [](auto x) { return round(x); }),
  op<1, kAll>("trunc", [](auto x) { return x < 0 ? -floor(-x) : floor(x); }),
  op<1, kAll>("relu", []<class V>(V x) { return x < 0 ? V{} : x; }),
  op<1, kAll | kParameter>("relu6", []<class V>(V x, V threshold) {
    return clamp_max(x < 0 ? V{} : x, threshold[0]); }),
  op<2, kAll | kParameter>("add", [](auto a, auto b, auto alpha) { return a + alpha * b; }),
  op<2, kAll | kParameter>("sub", [](auto a, auto b, auto alpha) { return a - alpha * b; }),
  op<2, kAll>("mul", [](auto a, auto b) { return a * b; }),
  op<2, kFloats>("div", [](auto a, auto b) { return a / b; }),
  op<2, kAll | kCostly>("floor_divide", [](auto... x) { return map_lanes(floored_quotient, x...); }),
  op<2, kAll | kCostly>("remainder", [](auto... x) { return map_lanes(floored_remainder, x...); }),
  op<2, kAll | kCostly>("fmod", [](auto... x) { return map_lanes(truncated_remainder, x...); }),
  op<2, kIntegers | kCostly>("pow", [](auto... x) { return map_lanes(integer_power, x...); }),
  {"pow", 2, kLibm, power_body<float>, power_body<double>},
  op<2, kAll>("maximum", [](auto a, auto b) { return a != a ? a : a > b ? a : b; }),
  op<2, kAll>("minimum", [](auto a, auto b) { return a != a ? a : a < b ? a : b; }),
  op<2, kAll>("eq", []<class V>(V a, V b) { return mask_to_number<V>(a == b); }),
  op<2, kAll>("ne", []<class V>(V a, V b) { return mask_to_number<V>(a != b); }),
  op<2, kAll>("lt", []<class V>(V a, V b) { return mask_to_number<V>(a < b); }),
  op<2, kAll>("le", []<class V>(V a, V b) { return mask_to_number<V>(a <= b); }),
  op<2, kAll>("gt", []<class V>(V a, V b) { return mask_to_number<V>(a > b); }),
  op<2, kAll>("ge", []<class V>(V a, V b) { return mask_to_number<V>(a >= b); }),
  op<3, kAll>("where", [](auto condition, auto a, auto b) { return condition != 0 ? a : b; }),

  op<2, kIntegers>("bitwise_and", [](auto a, auto b) { return a & b; }),
  op<2, kIntegers>("bitwise_or", [](auto a, auto b) { return a | b; }),
  op<2, kIntegers>("bitwise_xor", [](auto a, auto b) { return a ^ b; }),
  op<1, kIntegers>("bitwise_not", [](auto x) { return ~x; }),
  op<2, kIntegers>("bitwise_left_shift", []<class V>(V x, V count) {
    return is_valid_shift(count) ? x << (count & 63) : V{}; }),
  op<2, kIntegers>("bitwise_right_shift", [](auto x, auto count) {
    return is_valid_shift(count) ? x >> (count & 63) : x >> 63; }),
  // Bitwise ops on bools run as floats that are 0 or 1.
  op<2, kFloats>("bitwise_and", [](auto a, auto b) { return a * b; }),
  op<2, kFloats>("bitwise_or", [](auto a, auto b) { return a > b ? a : b; }),
  op<2, kFloats>("bitwise_xor", [](auto a, auto b) { return abs(a - b); }),
  op<1, kFloats>("bitwise_not", [](auto x) { return 1 - x; }),

  op<1, kFloats>("sqrt", [](auto x) { return sqrt(x); }),
  op<1, kFloats>("rsqrt", [](auto x) { return 1 / sqrt(x); }),
  op<1, kFloats>("reciprocal", [](auto x) { return 1 / x; }),
  op<1, kMath>("exp", [](auto x) { return exp(x); }),
  op<1, kMath>("log", [](auto x) { return log(x); }),
  op<1, kMath>("tanh", [](auto x) { return tanh(x); }),
  op<1, kMath>("erf", [](auto x) { return erf(x); }),
  op<1, kMath>("sigmoid", [](auto x) { return sigmoid(x); }),
  op<1, kMath>("silu", [](auto x) { return x * sigmoid(x); }),
  op<1, kMath>("gelu", [](auto x) { return gelu(x); }),
  op<1, kMath>("gelu_tanh", [](auto x) { return gelu_tanh(x); }),
  op<1, kLibm>("expm1", [](auto x) { return std::expm1(x); }),
  op<1, kLibm>("log1p", [](auto x) { return std::log1p(x); }),
  op<1, kLibm>("sin", [](auto x) { return std::sin(x); }),
  op<1, kLibm>("cos", [](auto x) { return std::cos(x); }),
  op<1, kLibm>("tan", [](auto x) { return std::tan(x); }),
  op<1, kLibm>("asin", [](auto x) { return std::asin(x); }),
  op<1, kLibm>("acos", [](auto x) { return std::acos(x); }),
  op<1, kLibm>("atan", [](auto x) { return std::atan(x); }),
  op<2, kLibm>("atan2", [](auto y, auto x) { return std::atan2(y, x); }),
  op<1, kLibm>("sinh", [](auto x) { return std::sinh(x); }),
  op<1, kLibm>("cosh", [](auto x) { return std::cosh(x); }),
  op<1, kLibm>("atanh", [](auto x) { return std::atanh(x); }),
  op<1, kLibm>("erfc", [](auto x) { return std::erfc(x); }),

  op<2, kFloats>("square_backward", [](auto grad, auto x) { return 2 * grad * x; }),
  op<2, kFloats>("relu_backward", []<class V>(V grad, V y) { return y > 0 ? grad : V{}; }),
  op<2, kFloats | kParameter>("relu6_backward", []<class V>(V grad, V y, V threshold) {
    return y > 0 ? (y < threshold ? grad : V{}) : V{}; }),
  op<2, kFloats>("sigmoid_backward", [](auto grad, auto y) { return grad * y * (1 - y); }),
  op<2, kFloats>("tanh_backward", [](auto grad, auto y) { return grad * (1 - y * y); }),
};
// clang-format on

}  // namespace

std::vector<std::string_view> elementwise_ops() {
  std::vector<std::string_view> names;
  for (const LoopEntry& entry : kTable) {
    if (entry.name != "identity" && entry.name != "gelu_tanh") names.push_back(entry.name);
  }
  return names;
}

bool has_float_loop(std::string_view op) {
  return std::ranges::any_of(kTable,
                             [&](const LoopEntry& entry) { return entry.name == op && entry.f32; });
}

Loop Loop::find(std::string_view op, DType type, double real, int64_t integer) {
  if (op == "gelu" && real != 0) op = "gelu_tanh";
  for (const LoopEntry& entry : kTable) {
    const Body body = type == DType::f32 ? entry.f32 : type == DType::f64 ? entry.f64 : entry.i64;
    if (entry.name != op || !body) continue;
    Loop loop{body, entry.arity, entry.traits & kCostly ? 4 : 1, real, integer, nullptr};
    if (entry.traits & kLibrary) {
      loop.libmvec_function =
          find_libmvec_function(std::string(op) + (type == DType::f32 ? "f" : ""), kIsa,
                                kVectorBytes / item_size(type), entry.arity);
    }
    return loop;
  }
  throw Error(Error::Kind::internal, "There is no elementwise op '" + std::string(op) + "' for " +
                                         std::string(name_of(type)) + ".");
}

void Loop::operator()(const LoopOperands& operands, std::byte* out, int64_t bytes) const {
  const int64_t tail_bytes = bytes % kVectorBytes;
  const int64_t full_bytes = bytes - tail_bytes;
  if (full_bytes) body(*this, operands, out, full_bytes);
  if (!tail_bytes) return;

  // The tail is padded to a vector, so that an element's result never depends on its position.
  Vector<uint8_t> padded[kMaxOperands], result;
  LoopOperands tails = operands;
  for (int i = 0; i < arity; ++i) {
    if (operands[i].is_uniform) continue;
    padded[i] =
        load_first(reinterpret_cast<const uint8_t*>(operands[i].data + full_bytes), tail_bytes);
    tails[i].data = reinterpret_cast<const std::byte*>(&padded[i]);
  }
  body(*this, tails, reinterpret_cast<std::byte*>(&result), kVectorBytes);
  store_first(reinterpret_cast<uint8_t*>(out + full_bytes), result, tail_bytes);
}

}  // namespace tenon::TENON_ISA
