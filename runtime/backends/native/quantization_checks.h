// The parts of shape checks that the ops on 8-bit tensors share.
#pragma once

#include "kernel/validation.h"

namespace tenon {

inline bool is_8bit(DType dtype) { return dtype == DType::u8 || dtype == DType::i8; }

inline void check_bytes(const char* name, const Layout& tensor) {
  if (is_8bit(tensor.dtype)) return;
  throw ValidationError{std::string(name) + " to be uint8 or int8", tensors_text({tensor})};
}

// Checks an 8-bit tensor, and its scalar scale and zero point, which are the inputs from `first`.
inline void check_quantized(const Signature& s, const char* name, const Layout& tensor,
                            size_t first) {
  check_bytes(name, tensor);
  check_tensor("a scale", s.inputs[first], DType::f32, {});
  check_tensor("a zero point", s.inputs[first + 1], tensor.dtype, {});
}

// Checks a scale or a zero point that is a scalar, or has one element for each of `count` rows.
inline void check_scalar_or_vector(const char* name, const Layout& parameter, DType dtype,
                                   int64_t count) {
  check_tensor(name, parameter, dtype, parameter.rank() == 0 ? Dims{} : Dims{count});
}

}  // namespace tenon
