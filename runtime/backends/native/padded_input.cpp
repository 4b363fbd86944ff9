#include "backends/native/padded_input.h"

#include <algorithm>
#include <cstring>

#include "kernel/staging.h"

namespace tenon {

PaddedInput::PaddedInput(const ConvolutionGeometry& g, Scratch& scratch, int threads)
    : strides_(g.input), images_(g.images), threads_(threads) {
  bool pads = false;
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t inputs = g.sweeps[0][axis].inputs;
    int64_t reach = inputs;
    for (const Sweep& sweep : g.sweeps) {
      const Slide& slide = sweep[axis];
      begin_[axis] = std::max(begin_[axis], -slide.start);
      reach = std::max(reach, slide.input(slide.outputs - 1, slide.taps - 1) + 1);
    }
    end_[axis] = begin_[axis] + inputs;
    size_[axis] = begin_[axis] + reach;
    pads |= size_[axis] > inputs;
  }

  // The pixels of a patch would evict each other from the cache if they lay a power of two apart.
  const int64_t item = item_size(g.input.dtype), bytes = g.input_channels() * item;
  const bool collides = g.taps > 1 && bytes % 512 == 0;
  if (!pads && !collides) return;
  pixel_bytes_ = bytes + (collides ? kAlignment : 0);
  Dims shape{images_, pixel_bytes_ / item};
  shape.insert(shape.end(), size_.end() - (g.input.rank() - 2), size_.end());
  const Layout padded = Layout::channels_last(g.input.dtype, shape);
  strides_ = Strides(padded);
  copy_ = copy_kernel(g.input, {padded.dtype, g.input.shape, padded.strides}, threads);
  slot_ = scratch.reserve(padded.bytes());
}

void PaddedInput::clear_borders(std::byte* padded) const {
  const int64_t rows = images_ * size_[0] * size_[1], row_bytes = size_[2] * pixel_bytes_;
  const int64_t grain = ceil_div(16 * kGrain, row_bytes);
  parallel_for(threads_, rows, grain, [&](int64_t first, int64_t last, int) {
    for (int64_t row = first; row < last; ++row) {
      const int64_t z = row / size_[1] % size_[0], y = row % size_[1];
      const bool inside = z >= begin_[0] && z < end_[0] && y >= begin_[1] && y < end_[1];
      std::byte* start = padded + row * row_bytes;
      std::memset(start, 0, (inside ? begin_[2] : end_[2]) * pixel_bytes_);
      std::memset(start + end_[2] * pixel_bytes_, 0, (size_[2] - end_[2]) * pixel_bytes_);
    }
  });
}

const void* PaddedInput::operator()(const Arguments& arguments) const {
  if (!copy_) return arguments.input(0);
  const int64_t corner = (begin_[0] * size_[1] + begin_[1]) * size_[2] + begin_[2];
  std::byte* interior = slot_(arguments) + corner * pixel_bytes_;
  clear_borders(slot_(arguments));
  run_on(copy_, arguments.input(0), interior);
  return interior;
}

}  // namespace tenon
