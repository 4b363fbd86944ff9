#include "kernel/validation.h"

#include <algorithm>
#include <cstdio>
#include <span>

namespace tenon {
namespace {

std::string value_text(int64_t value) { return std::to_string(value); }

std::string value_text(double value) {
  char digits[32];
  std::snprintf(digits, sizeof digits, "%g", value);
  const std::string text = digits;
  return text.find_first_not_of("-0123456789") == text.npos ? text + ".0" : text;
}

std::string value_text(const std::string& value) { return "'" + value + "'"; }

template <class T>
std::string value_text(const std::vector<T>& values) {
  std::string text;
  for (const T value : values) text += (text.empty() ? "" : ", ") + value_text(value);
  return "(" + text + (values.size() == 1 ? ",)" : ")");
}

std::string tensor_text(DType dtype, const Dims& shape) {
  return std::string(name_of(dtype)) + " " + shape_text(shape);
}

}  // namespace

std::string shape_text(const Dims& shape) { return value_text(shape); }

std::string tensors_text(const std::vector<Layout>& tensors) {
  std::string text;
  for (const Layout& tensor : tensors) {
    text += (text.empty() ? "" : " and ") + tensor_text(tensor.dtype, tensor.shape);
  }
  return text.empty() ? "nothing" : text;
}

std::string attribute_text(const Attribute& value) {
  return std::visit([](const auto& held) { return value_text(held); }, value);
}

void check_tensor(const char* name, const Layout& tensor, DType dtype, const Dims& shape) {
  if (tensor.dtype == dtype && tensor.shape == shape) return;
  throw ValidationError{std::string(name) + " to be " + tensor_text(dtype, shape),
                        tensor_text(tensor.dtype, tensor.shape)};
}

void check_same_dtype(const Signature& s) {
  for (const Layout& input : s.inputs) {
    check(input.dtype == s.outputs[0].dtype, "inputs and an output of one dtype");
  }
}

void check_same_shape_along_dim(const Signature& s) {
  checked_dim(s);
  const Layout& first = s.inputs[0];
  for (const Layout& input : s.inputs) check_tensor("each input", input, first.dtype, first.shape);
  check_tensor("the output", s.outputs[0], first.dtype, first.shape);
}

Dims broadcast_shapes(const Dims& a, const Dims& b) {
  if (a.size() < b.size()) return broadcast_shapes(b, a);
  Dims result = a;
  for (size_t axis = 0; axis < b.size(); ++axis) {
    int64_t& size = result[a.size() - b.size() + axis];
    check(size == b[axis] || size == 1 || b[axis] == 1, "shapes that broadcast");
    if (size == 1) size = b[axis];
  }
  return result;
}

Dims with_size(Dims shape, int64_t axis, int64_t size) {
  shape[axis] = size;
  return shape;
}

bool are_distinct_axes(Dims axes, int rank) {
  if (axes.empty()) return true;
  std::ranges::sort(axes);
  return axes.front() >= 0 && axes.back() < rank && std::ranges::adjacent_find(axes) == axes.end();
}

int64_t checked_dim(const Signature& s) {
  const int64_t dim = s.integer("dim");
  check(dim >= 0 && dim < s.inputs[0].rank(), "dim to be an axis of the first input");
  return dim;
}

int64_t checked_size_along_dim(const Signature& s, const Layout& part, const Layout& whole) {
  const int64_t dim = checked_dim(s);
  check(part.rank() == whole.rank() && dim < whole.rank(), "tensors of one rank");
  check(with_size(part.shape, dim, 0) == with_size(whole.shape, dim, 0),
        "shapes that differ only along dim");
  return part.shape[dim];
}

void check_slice(const Signature& s, const Layout& part) {
  const Layout& whole = s.inputs[0];
  const int64_t count = checked_size_along_dim(s, part, whole);
  check(part.dtype == whole.dtype, "tensors of one dtype");
  if (count == 0) return;
  const int64_t size = whole.shape[checked_dim(s)];
  const int64_t start = s.integer("start"), step = s.integer("step");
  const __int128 last = start + __int128{count - 1} * step;
  check(step != 0 && start >= 0 && start < size && last >= 0 && last < size,
        "a slice that stays within its axis, with a step other than 0");
}

void check_normalization(const Signature& s, size_t data_inputs, int axis) {
  const Layout& y = s.outputs[0];
  check(axis >= 0 && axis < y.rank(), "a tensor that has an axis of channels or features");
  for (const Layout& input : std::span(s.inputs).first(data_inputs)) {
    check_tensor("the input", input, y.dtype, y.shape);
  }
  const auto check_vector = [&](const Layout& vector) {
    check_tensor("each weight, bias and statistic", vector, compute_dtype(y.dtype),
                 {y.shape[axis]});
  };
  std::ranges::for_each(std::span(s.inputs).subspan(data_inputs), check_vector);
  std::ranges::for_each(std::span(s.outputs).subspan(1), check_vector);
}

void check_epilogue(const Signature& s, int64_t channels) {
  const Layout& y = s.outputs[0];
  if (s.inputs.size() > 2) check_tensor("the bias", s.inputs[2], y.dtype, {channels});
  if (s.inputs.size() > 3) check_tensor("the residual", s.inputs[3], y.dtype, y.shape);
}

const Dims& checked_window(const Signature& s, const char* name, int count, int64_t min) {
  const Dims& values = s.dims(name);
  const auto is_in_range = [&](int64_t value) { return value >= min && value <= kMaxWindowExtent; };
  if (std::ssize(values) == count && std::ranges::all_of(values, is_in_range)) return values;
  throw ValidationError{"'" + std::string(name) + "' to have " + std::to_string(count) +
                            " values from " + std::to_string(min) + " to 2^30",
                        shape_text(values)};
}

void check_images(const Layout& image, const Layout& result) {
  check(image.rank() >= 3 && image.rank() <= 5 && result.rank() == image.rank(),
        "images that all have 1, 2 or 3 spatial axes");
  check(image.shape[0] == result.shape[0], "one batch size");
  for (int axis = 2; axis < image.rank(); ++axis) {
    check(std::max(image.shape[axis], result.shape[axis]) <= kMaxWindowExtent,
          "images whose sides are at most 2^30");
  }
}

}  // namespace tenon
