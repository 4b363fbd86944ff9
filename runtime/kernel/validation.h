// The building blocks of shape checks. Kernels trust their signatures, and a model file is not
// trusted, so each kernel registers a check of everything that it relies on beyond its `OpSchema`.
#pragma once

#include <string>

#include "kernel/signature.h"

namespace tenon {

// Thrown for a node that its op's kernel could not run safely. The message reads
// "OP: expected EXPECTED, got ACTUAL".
struct ValidationError {
  std::string expected;
  // If this is empty, the message lists the node's inputs, outputs and attributes instead.
  std::string actual;
};

// Throws `ValidationError`. It may rely on the arity, attribute types and dtype in the op's schema.
using ShapeCheck = void (*)(const Signature&);

inline void check(bool condition, const char* expected) {
  if (!condition) throw ValidationError{expected};
}

// Formats a shape as Python does: "(2, 3)".
std::string shape_text(const Dims& shape);
// Formats dtypes and shapes: "float32 (2, 3) and int64 (3,)".
std::string tensors_text(const std::vector<Layout>& tensors);
// Formats a value as Python does.
std::string attribute_text(const Attribute& value);

// Checks the dtype and shape of a tensor, which the message calls `name`.
void check_tensor(const char* name, const Layout& tensor, DType dtype, const Dims& shape);
// Checks that every input has the dtype of the first output.
void check_same_dtype(const Signature& signature);
// Checks that every input has the dtype and shape of the output, which has the axis `dim`.
void check_same_shape_along_dim(const Signature& signature);

// Returns the shape to which `a` and `b` broadcast, and throws if there is none.
Dims broadcast_shapes(const Dims& a, const Dims& b);
// Returns `shape` with another size on one axis.
Dims with_size(Dims shape, int64_t axis, int64_t size);
// Whether `axes` are all different, and all valid for a tensor of this rank.
bool are_distinct_axes(Dims axes, int rank);

// Returns the attribute `dim`, after checking that it is an axis of the first input.
int64_t checked_dim(const Signature& signature);
// Checks that `part` and `whole` differ only along `dim`, and returns the size of `part` there.
int64_t checked_size_along_dim(const Signature& signature, const Layout& part, const Layout& whole);
// Checks that `part` is the slice of the first input that `dim`, `start` and `step` describe.
void check_slice(const Signature& signature, const Layout& part);

// Checks a normalization or its gradient. The first `data_inputs` inputs are like the first output.
// Every other input and output is a vector with an element for each index along `axis`.
void check_normalization(const Signature& signature, size_t data_inputs, int axis);
// Checks the optional bias (input 2) and residual (input 3) of a linear layer or a convolution.
void check_epilogue(const Signature& signature, int64_t channels);

// Bounds an image's side and a window's size, stride, padding and dilation, so that no arithmetic
// on them overflows.
constexpr int64_t kMaxWindowExtent = int64_t{1} << 30;

// Returns a window attribute, after checking that it has `count` values of at least `min`.
const Dims& checked_window(const Signature& signature, const char* name, int count, int64_t min);
// Checks the ranks, batch sizes and sides of a sliding window's `image` and of its `result`.
void check_images(const Layout& image, const Layout& result);

}  // namespace tenon
