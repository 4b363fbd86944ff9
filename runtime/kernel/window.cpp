#include "kernel/window.h"

#include <algorithm>

namespace tenon {

std::vector<Window> pooling_windows(const Signature& signature, int axis, int64_t size,
                                    int64_t count) {
  std::vector<Window> windows;
  if (signature.dims("kernel").empty()) {
    for (int64_t i = 0; i < count; ++i) {
      const int64_t start = i * size / count, end = ceil_div((i + 1) * size, count);
      windows.push_back({start, end, 1, end - start});
    }
    return windows;
  }
  const int64_t kernel = signature.dims("kernel")[axis];
  const int64_t stride = signature.dims("stride")[axis];
  const int64_t padding = signature.dims("padding")[axis];
  const int64_t step = signature.dims("dilation")[axis];
  const bool count_padding = signature.flag("count_include_pad");
  for (int64_t i = 0; i < count; ++i) {
    const int64_t first = i * stride - padding;
    const int64_t last = first + (kernel - 1) * step + 1;
    const int64_t start = first < 0 ? first + round_up(-first, step) : first;
    const int64_t end = std::min(last, size);
    // The overhang that ceil_mode adds beyond the padding never counts toward the divisor.
    const int64_t counted = count_padding ? std::min(last, size + padding) - first : end - start;
    windows.push_back({start, end, step, ceil_div(counted, step)});
  }
  return windows;
}

}  // namespace tenon
