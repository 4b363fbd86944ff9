#pragma once

#include <array>
#include <span>

#include "kernel/window.h"

namespace tenon {

// Checks the shapes and the window attributes of a pooling from `image` to `result`.
void check_pooling_windows(const Signature& s, const Layout& image, const Layout& result);

// The windows of a pooling op from the shape `input` to the shape `output`. Ranks 1 and 2 are
// treated as rank 3. A "plane" is all the pixels of one channel, and a "tap" is one pixel of a
// window.
class PoolingGeometry {
 public:
  // An output pixel, by its index along each spatial axis.
  using Pixel = std::array<int64_t, 3>;

  PoolingGeometry(const Signature& signature, const Dims& input, const Dims& output);

  Pixel pixel_at(int64_t position) const {
    const int64_t height = std::ssize(windows_[1]);
    const int64_t width = std::ssize(windows_[2]);
    return {position / width / height, position / width % height, position % width};
  }

  // Moves to the next output pixel. Returns true if it wraps around to the start of the next image.
  bool advance(Pixel& pixel) const {
    for (int axis = 2; axis >= 0; --axis) {
      if (++pixel[axis] < std::ssize(windows_[axis])) return false;
      pixel[axis] = 0;
    }
    return true;
  }

  // The flat indices in the input plane that `pixel` reads, in ascending order. `buffer` must have
  // room for `max_taps` indices.
  std::span<const int64_t> taps(const Pixel& pixel, int64_t* buffer) const {
    const Window depth = windows_[0][pixel[0]];
    const Window height = windows_[1][pixel[1]];
    const Window width = windows_[2][pixel[2]];
    int64_t* next = buffer;
    for (int64_t d = depth.start; d < depth.end; d += depth.step) {
      for (int64_t h = height.start; h < height.end; h += height.step) {
        const int64_t row = (d * sizes_[1] + h) * sizes_[2];
        for (int64_t w = width.start; w < width.end; w += width.step) *next++ = row + w;
      }
    }
    return {buffer, next};
  }

  // The number that average pooling divides by.
  int64_t divisor(const Pixel& pixel) const {
    return windows_[0][pixel[0]].divisor * windows_[1][pixel[1]].divisor *
           windows_[2][pixel[2]].divisor;
  }

  // Whether this is global pooling: one window covers the whole plane and counts no padding.
  bool is_global() const {
    return output_plane == 1 && max_taps == input_plane && divisor({}) == input_plane;
  }

  int64_t images, channels, input_plane = 1, output_plane = 1, max_taps = 1;

 private:
  std::array<std::vector<Window>, 3> windows_;
  std::array<int64_t, 3> sizes_{1, 1, 1};
};

}  // namespace tenon
