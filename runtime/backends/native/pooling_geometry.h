#pragma once

#include <array>
#include <span>

#include "kernel/window.h"

namespace tenon {

// The windows of a pooling from `input` to `output`, as if it had three spatial axes.
class PoolingGeometry {
 public:
  // An output pixel, by its index along each spatial axis.
  using Pixel = std::array<int64_t, 3>;

  PoolingGeometry(const Signature& signature, const Dims& input, const Dims& output);

  Pixel pixel_at(int64_t position) const {
    const int64_t height = std::ssize(windows_[1]), width = std::ssize(windows_[2]);
    return {position / width / height, position / width % height, position % width};
  }

  // Moves to the next pixel, and returns whether that is the first of another image.
  bool advance(Pixel& pixel) const {
    for (int axis = 2; axis >= 0; --axis) {
      if (++pixel[axis] < std::ssize(windows_[axis])) return false;
      pixel[axis] = 0;
    }
    return true;
  }

  // The positions in the input plane that `pixel` reads, ascending. `buffer` holds `most_taps`.
  std::span<const int64_t> taps(const Pixel& pixel, int64_t* buffer) const {
    const Window deep = windows_[0][pixel[0]], high = windows_[1][pixel[1]];
    const Window wide = windows_[2][pixel[2]];
    int64_t* next = buffer;
    for (int64_t d = deep.start; d < deep.end; d += deep.step) {
      for (int64_t h = high.start; h < high.end; h += high.step) {
        const int64_t row = (d * sizes_[1] + h) * sizes_[2];
        for (int64_t w = wide.start; w < wide.end; w += wide.step) *next++ = row + w;
      }
    }
    return {buffer, next};
  }

  int64_t divisor(const Pixel& pixel) const {
    return windows_[0][pixel[0]].divisor * windows_[1][pixel[1]].divisor *
           windows_[2][pixel[2]].divisor;
  }

  // Whether one window covers the plane and counts nothing else.
  bool is_global() const {
    return output_plane == 1 && most_taps == input_plane && divisor({}) == input_plane;
  }

  int64_t images, channels, input_plane = 1, output_plane = 1, most_taps = 1;

 private:
  std::array<std::vector<Window>, 3> windows_;
  std::array<int64_t, 3> sizes_{1, 1, 1};
};

}  // namespace tenon
