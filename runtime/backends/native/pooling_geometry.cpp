#include "backends/native/pooling_geometry.h"

#include <algorithm>

#include "kernel/validation.h"

namespace tenon {
namespace {

// Whether each of the `count` windows along an axis covers at least one element of the input.
bool windows_overlap_input(int64_t size, int64_t count, int64_t taps, int64_t stride,
                           int64_t padding, int64_t dilation) {
  if ((count - 1) * stride - padding >= size) return false;
  // A window can miss the whole input only if the dilation exceeds the input size.
  for (int64_t first = -padding; dilation > size && first < 0 && count-- > 0; first += stride) {
    if (first + round_up(-first, dilation) >= size) return false;
  }
  return padding <= (taps - 1) * dilation;
}

}  // namespace

void check_pooling_windows(const Signature& s, const Layout& image, const Layout& result) {
  check_images(image, result);
  check(image.shape[1] == result.shape[1], "as many channels in the output as in the input");

  // Adaptive pooling has no window.
  const int axes = s.dims("kernel").empty() ? 0 : image.rank() - 2;
  const Dims& kernel = checked_window(s, "kernel", axes, 1);
  const Dims& stride = checked_window(s, "stride", axes, 1);
  const Dims& padding = checked_window(s, "padding", axes, 0);
  const Dims& dilation = checked_window(s, "dilation", axes, 1);
  for (int axis = 0; axis < axes; ++axis) {
    const int64_t size = image.shape[axis + 2];
    const int64_t count = result.shape[axis + 2];
    const int64_t slack = size + 2 * padding[axis] - (kernel[axis] - 1) * dilation[axis] - 1;
    check(2 * padding[axis] <= kernel[axis], "a padding of at most half the kernel size");
    // The count is rounded down, or with ceil_mode up.
    check(count >= 1 && std::abs((count - 1) * stride[axis] - slack) < stride[axis],
          "a result whose size follows from its window");
    check(windows_overlap_input(size, count, kernel[axis], stride[axis], padding[axis],
                                dilation[axis]),
          "windows that each cover some of the input");
  }
}

PoolingGeometry::PoolingGeometry(const Signature& signature, const Dims& input, const Dims& output)
    : images(input[0]), channels(input[1]) {
  windows_.fill({{0, 1, 1, 1}});
  const int rank = static_cast<int>(input.size()) - 2;
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t size = input[axis + 2];
    const int64_t count = output[axis + 2];
    const int slot = 3 - rank + axis;
    sizes_[slot] = size;
    windows_[slot] = pooling_windows(signature, axis, size, count);
    int64_t longest = 1;
    for (const Window& window : windows_[slot]) {
      longest = std::max(longest, ceil_div(window.end - window.start, window.step));
    }
    input_plane *= size;
    output_plane *= count;
    max_taps *= longest;
  }
}

}  // namespace tenon
