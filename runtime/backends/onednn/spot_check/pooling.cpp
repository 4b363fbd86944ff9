// References for single elements of max and average pooling, and of their gradients.
#include "backends/onednn/spot_check/families.h"
#include "kernel/window.h"

namespace tenon::onednn::spot {
namespace {

// The windows of a pooling from `image` to `pooled`.
class PoolingWindows {
 public:
  PoolingWindows(const Signature& s, const Layout& image, const Layout& pooled) : image_(image) {
    for (int axis = 2; axis < image.rank(); ++axis) {
      windows_[axis] = pooling_windows(s, axis - 2, image.shape[axis], pooled.shape[axis]);
    }
  }

  // The offsets in the image that the output at `index` reads, in row-major order.
  Dims offsets(const Dims& index) const {
    Dims result{plane_offset(image_, index[0], index[1])};
    for (int axis = 2; axis < image_.rank(); ++axis) {
      const Window& window = windows_[axis][index[axis]];
      for (const int64_t offset : std::exchange(result, {})) {
        for (int64_t i = window.start; i < window.end; i += window.step) {
          result.push_back(offset + i * image_.strides[axis]);
        }
      }
    }
    return result;
  }

  double divisor(const Dims& index) const {
    double result = 1;
    for (int axis = 2; axis < image_.rank(); ++axis) result *= windows_[axis][index[axis]].divisor;
    return result;
  }

  // The indices of the outputs that read the image at `index`. Dilated pooling never runs on
  // oneDNN.
  std::vector<Dims> readers(const Dims& index) const {
    std::vector<Dims> result{index};
    for (int axis = 2; axis < image_.rank(); ++axis) {
      const std::vector<Window>& windows = windows_[axis];
      const auto first = std::ranges::upper_bound(windows, index[axis], {}, &Window::end);
      for (Dims reader : std::exchange(result, {})) {
        for (auto it = first; it != windows.end() && it->start <= index[axis]; ++it) {
          reader[axis] = it - windows.begin();
          result.push_back(reader);
        }
      }
    }
    return result;
  }

 private:
  const Layout& image_;
  std::array<std::vector<Window>, 5> windows_;
};

int64_t first_maximum(const TensorView& x, const Dims& offsets) {
  return std::ranges::max(offsets, {}, [&](int64_t offset) { return x[offset]; });
}

}  // namespace

Elements pooling(const Signature& s, const Inputs& in) {
  const PoolingWindows windows(s, s.inputs[0], s.outputs[0]);
  return at_samples(s, 1, [&](const Dims& index) {
    const Dims offsets = windows.offsets(index);
    BoundedSum sum;
    if (s.op == "max_pool") {
      sum.add(in[0][first_maximum(in[0], offsets)]);
      return element_of(sum, s);
    }
    for (const int64_t offset : offsets) sum.add(in[0][offset]);
    const double divisor = windows.divisor(index);
    const double tolerance = sum.tolerance(s.outputs[0].dtype) / divisor;
    return ExpectedElement{sum.value() / divisor, tolerance, sum.has_data()};
  });
}

Elements pooling_backward(const Signature& s, const Inputs& in) {
  const PoolingWindows windows(s, s.outputs[0], s.inputs[0]);
  return at_samples(s, 1, [&](const Dims& index) {
    const int64_t own_offset = offset_of(s.outputs[0], index);
    BoundedSum sum;
    bool has_data = false;
    for (const Dims& reader : windows.readers(index)) {
      const double grad = in[0][offset_of(in[0].layout, reader)];
      has_data |= grad != 0;
      if (s.op == "avg_pool_backward") {
        sum.add(grad / windows.divisor(reader));
      } else if (first_maximum(in[1], windows.offsets(reader)) == own_offset) {
        sum.add(grad);
      }
    }
    return ExpectedElement{sum.value(), sum.tolerance(s.outputs[0].dtype), has_data};
  });
}

}  // namespace tenon::onednn::spot
