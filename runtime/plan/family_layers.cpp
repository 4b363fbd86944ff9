#include <algorithm>
#include <numeric>

#include "kernel/bottleneck.h"
#include "plan/families.h"

namespace tenon::family {
namespace {

// Bounds the numbers of a window, so that no arithmetic on them overflows.
constexpr int64_t kLargestStep = int64_t{1} << 30;
constexpr double kMostPaddedElements = 0x1p48;

void need_one_dtype(const Signature& s) {
  for (const Layout& x : s.inputs) need(x.dtype == s.outputs[0].dtype, "dtypes that agree");
}

// The leading sizes of a stack of matrices, followed by `last`.
Dims stacked(const Layout& x, std::initializer_list<int64_t> last = {}) {
  need(x.rank() >= 2, "at least two axes");
  Dims shape(x.shape.begin(), x.shape.end() - 2);
  shape.insert(shape.end(), last);
  return shape;
}

// What follows a product: a bias, a residual and an activation.
void check_epilogue(const Signature& s, int64_t channels) {
  const Layout& y = s.outputs[0];
  if (s.inputs.size() > 2) need_form(s.inputs[2], y.dtype, {channels});
  if (s.inputs.size() > 3) need_form(s.inputs[3], y.dtype, y.shape);
  if (!s.op.starts_with("fused") || is_among(s.text("activation"), "none relu relu6")) return;
  need(s.op == "fused_linear" && is_among(s.text("activation"), "tanh gelu gelu_tanh"),
       "'none', 'relu' or 'relu6' as its activation, or after a product 'tanh' or a GELU");
}

const Dims& window_numbers(const Signature& s, const char* name, int axes, int64_t least) {
  const Dims& numbers = s.dims(name);
  const auto fits = [&](int64_t number) { return number >= least && number <= kLargestStep; };
  if (std::ssize(numbers) == axes && std::ranges::all_of(numbers, fits)) return numbers;
  throw Breach{"a valid " + std::string(name) + " for each spatial axis"};
}

// `image` has the windows' inputs, and `result` one element for each.
void need_images(const Layout& image, const Layout& result) {
  need(image.rank() >= 3 && image.rank() <= 5 && result.rank() == image.rank(),
       "one to three spatial axes");
  need(image.shape[0] == result.shape[0], "the same number of images");
  for (int axis = 2; axis < image.rank(); ++axis) {
    need(std::max(image.shape[axis], result.shape[axis]) <= kLargestStep, "smaller images");
  }
}

// Whether each window of a pooling meets the input.
bool windows_meet(int64_t size, int64_t count, int64_t taps, int64_t stride, int64_t padding,
                  int64_t dilation) {
  if ((count - 1) * stride - padding >= size) return false;
  // Only a dilation beyond the size lets a window step over all of the input.
  for (int64_t first = -padding; dilation > size && first < 0 && count-- > 0; first += stride) {
    if (first + round_up(-first, dilation) >= size) return false;
  }
  return padding <= (taps - 1) * dilation;
}

}  // namespace

void normalization(const Signature& s) {
  const size_t data = s.op.ends_with("backward") ? 2 : 1;
  const Layout& y = s.outputs[0];
  const int axis = s.op.starts_with("batch") ? 1 : y.rank() - 1;
  need(axis >= 0 && axis < y.rank(), "more axes");
  const auto need_statistic = [&](const Layout& x) {
    need_form(x, widened(y.dtype), {y.shape[axis]});
  };
  need(is_floating(y.dtype), "a floating dtype");
  for (const Layout& x : std::span(s.inputs).first(data)) need_form(x, y.dtype, y.shape);
  std::ranges::for_each(std::span(s.inputs).subspan(data), need_statistic);
  std::ranges::for_each(std::span(s.outputs).subspan(1), need_statistic);
}

// The operand beyond those of the plain op is a residual, or the activated result.
void fused_batch_norm(const Signature& s) {
  need(is_among(s.text("activation"), "relu relu6"), "'relu' or 'relu6' as its activation");
  Signature plain = s;
  plain.op.erase(0, std::string_view("fused_").size());
  if (s.inputs.size() > 3) {
    need_form(s.inputs.back(), s.outputs[0].dtype, s.outputs[0].shape);
    plain.inputs.pop_back();
  }
  normalization(plain);
}

void matmul(const Signature& s) {
  const Layout &a = s.inputs[0], &b = s.inputs[1];
  need_one_dtype(s);
  Dims shape = broadcast(stacked(a), stacked(b));
  need(a.shape.back() == b.shape.end()[-2], "inner sizes that agree");
  shape.insert(shape.end(), {a.shape.end()[-2], b.shape.back()});
  need_form(s.outputs[0], a.dtype, shape);
}

void linear(const Signature& s) {
  const Layout &x = s.inputs[0], &weight = s.inputs[1];
  need_one_dtype(s);
  need(x.rank() == 2 && weight.rank() == 2, "matrices");
  need(x.shape[1] == weight.shape[1], "inner sizes that agree");
  need_form(s.outputs[0], x.dtype, {x.shape[0], weight.shape[0]});
  check_epilogue(s, weight.shape[0]);
}

void attention(const Signature& s) {
  const Layout &q = s.inputs[0], &k = s.inputs[1], &v = s.inputs[2];
  need(q.rank() >= 2 && k.rank() >= 2 && v.rank() >= 2, "at least two axes");
  const int64_t queries = q.shape.end()[-2], keys = k.shape.end()[-2];
  need_form(k, q.dtype, stacked(q, {keys, q.shape.back()}));
  need_form(v, q.dtype, stacked(q, {keys, v.shape.back()}));
  if (s.inputs.size() > 3) need_form(s.inputs[3], q.dtype, stacked(q, {queries, keys}));
  need_form(s.outputs[0], q.dtype, stacked(q, {queries, v.shape.back()}));
}

// All three ops relate the same three tensors: those of the forward convolution.
void convolution(const Signature& s) {
  const bool transposed = s.op == "conv_transpose", of_weight = s.op == "conv_weight_gradient";
  const Layout& image = transposed ? s.outputs[0] : s.inputs[0];
  const Layout& result = transposed ? s.inputs[0] : of_weight ? s.inputs[1] : s.outputs[0];
  const Layout& weight = of_weight ? s.outputs[0] : s.inputs[1];
  need_one_dtype(s);
  need_images(image, result);
  need(weight.rank() == image.rank(), "ranks that agree");
  const int64_t groups = s.integer("groups");
  need(groups >= 1 && image.shape[1] % groups == 0 && result.shape[1] % groups == 0 &&
           weight.shape[0] == result.shape[1] && weight.shape[1] == image.shape[1] / groups,
       "channels that agree with its weight and groups");
  check_epilogue(s, s.outputs[0].shape[1]);

  const int axes = image.rank() - 2;
  const Dims& stride = window_numbers(s, "stride", axes, 1);
  const Dims& padding = window_numbers(s, "padding", axes, 0);
  const Dims& dilation = window_numbers(s, "dilation", axes, 1);
  double padded = static_cast<double>(image.shape[0] * image.shape[1]);
  for (int axis = 0; axis < axes; ++axis) {
    const int64_t taps = weight.shape[axis + 2], count = result.shape[axis + 2];
    need(taps >= 1 && taps <= kLargestStep && count >= 1,
         "a kernel and a result that are not empty");
    const int64_t span = (taps - 1) * dilation[axis] + 1, reach = (count - 1) * stride[axis] + span;
    // The padding after the image follows from the sizes. It is negative where some is not read.
    const int64_t after = reach - padding[axis] - image.shape[axis + 2];
    need(after > -std::max(stride[axis], dilation[axis]) && after <= padding[axis] + taps,
         "a result whose size follows from its window");
    padded *= static_cast<double>(reach + stride[axis] + dilation[axis]);
  }
  need(padded <= kMostPaddedElements, "a smaller stride, padding or dilation");
}

void bottleneck(const Signature& s) {
  for (const size_t i : {0, 1, 3, 5}) need(s.inputs[i].rank() == 4, "two spatial axes");
  need_images(s.inputs[0], s.outputs[0]);
  window_numbers(s, "stride", 4, 1);
  window_numbers(s, "padding", 4, 0);
  need(std::get<std::vector<double>>(s.attribute("parameters")).size() == 3, "three parameters");
  need(s.inputs[3].shape[1] > 0, "groups that are not empty");
  need(s.inputs[5].shape[2] == 1 && s.inputs[5].shape[3] == 1, "a third layer of 1 x 1");
  const auto layers = bottleneck_layers(s);
  const Layout& inner = layers[0].outputs[0];
  need(std::accumulate(inner.shape.begin(), inner.shape.end(), 1.0, std::multiplies<>()) <=
           kMostPaddedElements,
       "a smaller padding");
  std::ranges::for_each(layers, convolution);
}

void pooling(const Signature& s) {
  const bool is_backward = s.op.ends_with("backward");
  const Layout &x = s.inputs[0], &y = s.outputs[0];
  const Layout &image = is_backward ? y : x, &result = is_backward ? x : y;
  need_images(image, result);
  need(x.shape[1] == y.shape[1], "the same number of channels");
  need(y.dtype == (s.op == "max_pool_indices" ? DType::i64 : x.dtype), "dtypes that agree");
  if (s.inputs.size() > 1) need_form(s.inputs[1], y.dtype, y.shape);

  // An adaptive pooling has no window.
  const int axes = s.dims("kernel").empty() ? 0 : image.rank() - 2;
  const Dims& kernel = window_numbers(s, "kernel", axes, 1);
  const Dims& stride = window_numbers(s, "stride", axes, 1);
  const Dims& padding = window_numbers(s, "padding", axes, 0);
  const Dims& dilation = window_numbers(s, "dilation", axes, 1);
  for (int axis = 0; axis < axes; ++axis) {
    const int64_t size = image.shape[axis + 2], count = result.shape[axis + 2];
    const int64_t room = size + 2 * padding[axis] - (kernel[axis] - 1) * dilation[axis] - 1;
    need(2 * padding[axis] <= kernel[axis], "a padding of at most half its kernel");
    // The count is rounded down, or with ceil_mode up.
    need(count >= 1 && std::abs((count - 1) * stride[axis] - room) < stride[axis],
         "a result whose size follows from its window");
    need(windows_meet(size, count, kernel[axis], stride[axis], padding[axis], dilation[axis]),
         "windows that meet its input");
  }
}

}  // namespace tenon::family
