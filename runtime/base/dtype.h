// The element types of tensors, and conversions between them.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace tenon {

// In the order of `tenon.core.dtypes.DTYPES`.
enum class DType : uint8_t { b8, u8, i8, i16, i32, i64, f16, bf16, f32, f64 };

// The half types are for storage only: kernels do their arithmetic in float. Both round to nearest,
// with ties to even.
struct Float16 {
  uint16_t bits;

  Float16() = default;
  explicit Float16(float value) {
    const uint32_t word = std::bit_cast<uint32_t>(value), magnitude = word & 0x7fffffff;
    // Adding 0.5 leaves a subnormal's ten bits, correctly rounded, at the bottom of the mantissa.
    const uint32_t subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5f);
    const uint32_t normal = (magnitude - 0x38000000 + 0xfff + (magnitude >> 13 & 1)) >> 13;
    const uint32_t overflowed = magnitude > 0x7f800000 ? 0x7e00 : 0x7c00;
    const uint32_t finite = magnitude < 0x38800000 ? subnormal - 0x3f000000 : normal;
    bits = static_cast<uint16_t>((word >> 16 & 0x8000) |
                                 (magnitude >= 0x47800000 ? overflowed : finite));
  }
  explicit operator float() const {
    const uint32_t magnitude = bits & 0x7fffu;
    const uint32_t subnormal = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24f);
    const uint32_t normal = (magnitude << 13) + (magnitude >= 0x7c00 ? 0x70000000 : 0x38000000);
    return std::bit_cast<float>((bits & 0x8000u) << 16 | (magnitude < 0x400 ? subnormal : normal));
  }
};

struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;
  explicit BFloat16(float value) {
    const uint32_t word = std::bit_cast<uint32_t>(value);
    const bool nan = (word & 0x7fffffff) > 0x7f800000;
    bits = static_cast<uint16_t>(nan ? 0x7fc0 : (word + 0x7fff + (word >> 16 & 1)) >> 16);
  }
  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

template <class T>
constexpr bool is_half_v = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

// Converts one element. A float is converted to a narrow integer through int64, so it wraps around.
template <class To, class From>
inline To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (is_half_v<From>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (is_half_v<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                       !std::is_same_v<To, bool>) {
    return static_cast<To>(static_cast<int64_t>(value));
  } else {
    return static_cast<To>(value);
  }
}

// Calls `body.template operator()<T>()` with the element type of `dtype`.
template <class Body>
constexpr auto visit(DType dtype, Body&& body) {
  switch (dtype) {
    case DType::b8:
      return body.template operator()<bool>();
    case DType::u8:
      return body.template operator()<uint8_t>();
    case DType::i8:
      return body.template operator()<int8_t>();
    case DType::i16:
      return body.template operator()<int16_t>();
    case DType::i32:
      return body.template operator()<int32_t>();
    case DType::i64:
      return body.template operator()<int64_t>();
    case DType::f16:
      return body.template operator()<Float16>();
    case DType::bf16:
      return body.template operator()<BFloat16>();
    case DType::f32:
      return body.template operator()<float>();
    default:
      return body.template operator()<double>();
  }
}

// The dtype whose element type is `T`.
template <class T>
constexpr DType dtype_of = [] {
  auto dtype = DType::b8;
  while (!visit(dtype, []<class U>() { return std::is_same_v<T, U>; })) {
    dtype = static_cast<DType>(static_cast<int>(dtype) + 1);
  }
  return dtype;
}();

constexpr int64_t item_size(DType dtype) {
  return visit(dtype, []<class T>() { return int64_t{sizeof(T)}; });
}

constexpr bool is_floating(DType dtype) { return dtype >= DType::f16; }

constexpr std::string_view name_of(DType dtype) {
  constexpr std::array names{"bool",  "uint8",   "int8",     "int16",   "int32",
                             "int64", "float16", "bfloat16", "float32", "float64"};
  return names[static_cast<int>(dtype)];
}

// Returns the compute type for `dtype`, in which kernels do their arithmetic: int64, float32 or
// float64.
constexpr DType compute_dtype(DType dtype) {
  return !is_floating(dtype) ? DType::i64 : dtype == DType::f64 ? DType::f64 : DType::f32;
}

// Calls `body` as `visit` does, but with the element type of `compute_dtype(dtype)`.
template <class Body>
constexpr auto visit_compute_type(DType dtype, Body&& body) {
  if (!is_floating(dtype)) return body.template operator()<int64_t>();
  if (dtype == DType::f64) return body.template operator()<double>();
  return body.template operator()<float>();
}

// Calls `body` with float or double. This is `visit_compute_type` for ops that take only floats.
template <class Body>
constexpr auto visit_floating(DType dtype, Body&& body) {
  if (dtype == DType::f64) return body.template operator()<double>();
  return body.template operator()<float>();
}

}  // namespace tenon
