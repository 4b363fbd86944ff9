#include "backends/native/padded_input.h"

#include <algorithm>
#include <cstring>

#include "kernel/staging.h"

namespace tenon {

PaddedInput::PaddedInput(const ConvolutionGeometry& g, Scratch& scratch, int threads)
    : strides_(g.input), images_(g.images), threads_(threads) {
  bool needs_padding = false;
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t input_size = g.phases[0][axis].inputs;
    int64_t reach = input_size;
    for (const ConvPhase& phase : g.phases) {
      const ConvAxis& conv_axis = phase[axis];
      begin_[axis] = std::max(begin_[axis], -conv_axis.start);
      reach = std::max(reach, conv_axis.input(conv_axis.outputs - 1, conv_axis.taps - 1) + 1);
    }
    end_[axis] = begin_[axis] + input_size;
    size_[axis] = begin_[axis] + reach;
    needs_padding |= size_[axis] > input_size;
  }

  // The pixels of a patch would evict each other from the cache at a power-of-two stride.
  const int64_t element_bytes = item_size(g.input.dtype);
  const int64_t channel_bytes = g.input_channels() * element_bytes;
  const bool has_cache_conflicts = g.taps > 1 && channel_bytes % 512 == 0;
  if (!needs_padding && !has_cache_conflicts) return;
  pixel_bytes_ = channel_bytes + (has_cache_conflicts ? kAlignment : 0);
  Dims shape{images_, pixel_bytes_ / element_bytes};
  shape.insert(shape.end(), size_.end() - (g.input.rank() - 2), size_.end());
  const Layout padded = Layout::channels_last(g.input.dtype, shape);
  strides_ = ConvStrides(padded);
  copy_ = make_copy_kernel(g.input, {padded.dtype, g.input.shape, padded.strides}, threads);
  slot_ = scratch.reserve(padded.bytes());
}

void PaddedInput::clear_borders(std::byte* padded) const {
  const int64_t rows = images_ * size_[0] * size_[1];
  const int64_t row_bytes = size_[2] * pixel_bytes_;
  const int64_t grain = ceil_div(16 * kGrainSize, row_bytes);
  parallel_for(threads_, rows, grain, [&](int64_t first, int64_t last, int) {
    for (int64_t row = first; row < last; ++row) {
      const int64_t z = row / size_[1] % size_[0];
      const int64_t y = row % size_[1];
      const bool holds_input = z >= begin_[0] && z < end_[0] && y >= begin_[1] && y < end_[1];
      std::byte* start = padded + row * row_bytes;
      std::memset(start, 0, (holds_input ? begin_[2] : end_[2]) * pixel_bytes_);
      std::memset(start + end_[2] * pixel_bytes_, 0, (size_[2] - end_[2]) * pixel_bytes_);
    }
  });
}

const void* PaddedInput::operator()(const KernelArgs& arguments) const {
  if (!copy_) return arguments.input(0);
  const int64_t first_pixel = (begin_[0] * size_[1] + begin_[1]) * size_[2] + begin_[2];
  std::byte* interior = slot_(arguments) + first_pixel * pixel_bytes_;
  clear_borders(slot_(arguments));
  run_unary_kernel(copy_, arguments.input(0), interior);
  return interior;
}

}  // namespace tenon
