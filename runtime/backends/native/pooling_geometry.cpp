#include "backends/native/pooling_geometry.h"

#include <algorithm>

namespace tenon {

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
