// Optimizer steps for many parameters at once. The inputs are the settings, in float64, then a row
// for each parameter: its gradient, its value and its state. The outputs are the rows less their
// gradients, and may be the inputs themselves.
#include <algorithm>

#include "backends/native/vector/lanes.h"
#include "backends/native/vector/math.h"
#include "kernel/registry.h"
#include "kernel/staging.h"

namespace tenon::TENON_ISA {
namespace {

// Threads divide a parameter between blocks, so no result depends on how many there are.
constexpr int64_t kBlock = 64;
static_assert(kBlock % kLanes<float> == 0);

// A stretch of one parameter's operands.
template <class T>
struct Row {
  const Operand *inputs, *outputs;
  int64_t first, count;

  const T* grad() const { return static_cast<const T*>(inputs[0].data) + first; }
  const T* before(int index) const { return static_cast<const T*>(inputs[1 + index].data) + first; }
  T* after(int index) const { return static_cast<T*>(outputs[index].data) + first; }
};

// An average of zeros would otherwise come to rest on a subnormal, and slow every later step.
template <class V>
V flushed(V x) {
  return abs(x) < std::numeric_limits<Lane<V>>::min() ? V{} : x;
}

// Settings: rate, momentum, dampening, weight decay. State: the velocity, if there is momentum.
struct Sgd {
  static constexpr bool kCountsSteps = false;
  bool has_velocity, nesterov, maximize;

  explicit Sgd(const Signature& s)
      : has_velocity(s.flag("has_velocity")),
        nesterov(s.flag("nesterov")),
        maximize(s.flag("maximize")) {}

  int outputs() const { return 1 + has_velocity; }

  template <class T>
  [[gnu::flatten]] void operator()(const double* settings, Row<T> row) const {
    const T rate = settings[0], momentum = settings[1], share = 1 - settings[2];
    const T decay = settings[3], sign = maximize ? -1 : 1;
    const T *grads = row.grad(), *values = row.before(0), *velocities = row.before(outputs() - 1);
    T *new_values = row.after(0), *new_velocities = row.after(outputs() - 1);
    for_each_part<T>(row.count, [=, *this](auto part) {
      const auto value = part.read(values);
      auto direction = sign * part.read(grads);
      if (decay != 0) direction += decay * value;
      if (has_velocity) {
        const auto velocity = flushed(momentum * part.read(velocities) + share * direction);
        part.write(new_velocities, velocity);
        direction = nesterov ? direction + momentum * velocity : velocity;
      }
      part.write(new_values, value - rate * direction);
    });
  }
};

// Settings: rate, both betas, epsilon, weight decay. State: the mean, the mean square, its peak
// under AMSGrad, and the float32 count of steps.
struct Adam {
  static constexpr bool kCountsSteps = true;
  bool amsgrad, decoupled, maximize;

  explicit Adam(const Signature& s)
      : amsgrad(s.flag("amsgrad")), decoupled(s.flag("decoupled")), maximize(s.flag("maximize")) {}

  int outputs() const { return 4 + amsgrad; }

  template <class T>
  [[gnu::flatten]] void operator()(const double* settings, Row<T> row) const {
    const double step = *static_cast<const float*>(row.inputs[outputs()].data) + 1.0;
    const T rate = settings[0] / (1 - std::pow(settings[1], step));
    const T unbias = 1 / std::sqrt(1 - std::pow(settings[2], step));
    const T beta1 = settings[1], share1 = 1 - settings[1];
    const T beta2 = settings[2], share2 = 1 - settings[2];
    const T epsilon = settings[3], sign = maximize ? -1 : 1;
    const T decay = decoupled ? 0 : settings[4],
            kept = decoupled ? 1 - settings[0] * settings[4] : 1;
    const T *grads = row.grad(), *values = row.before(0), *means = row.before(1);
    const T *squares = row.before(2), *peaks = row.before(2 + amsgrad);
    T *new_values = row.after(0), *new_means = row.after(1);
    T *new_squares = row.after(2), *new_peaks = row.after(2 + amsgrad);
    for_each_part<T>(row.count, [=, *this](auto part) {
      const auto value = part.read(values);
      auto grad = sign * part.read(grads);
      if (decay != 0) grad += decay * value;
      const auto mean = flushed(beta1 * part.read(means) + share1 * grad);
      auto square = flushed(beta2 * part.read(squares) + share2 * grad * grad);
      part.write(new_means, mean);
      part.write(new_squares, square);
      if (amsgrad) {
        const auto peak = part.read(peaks);
        square = (peak > square) | (peak != peak) ? peak : square;
        part.write(new_peaks, square);
      }
      part.write(new_values, kept * value - rate * mean / (sqrt(square) * unbias + epsilon));
    });
  }
};

// The operands of each row are dense, and alike in dtype and order.
template <class Rule>
Kernel dense_kernel(const Signature& s) {
  const Rule rule(s);
  const int width = rule.outputs();
  std::vector<DType> dtypes;
  // Each parameter's elements, and the blocks before it.
  Dims sizes, starts{0};
  for (size_t i = 0; i < s.outputs.size(); i += width) {
    dtypes.push_back(s.outputs[i].dtype);
    sizes.push_back(s.outputs[i].numel());
    starts.push_back(starts.back() + ceil_div(sizes.back(), kBlock));
  }
  return {[=, threads = s.threads](const Arguments& a) {
    parallel_for(threads, starts.back(), kGrain / kBlock, [&](int64_t begin, int64_t end, int) {
      size_t i = std::upper_bound(starts.begin(), starts.end(), begin) - starts.begin() - 1;
      for (; starts[i] < end; ++i) {
        const int64_t first = std::max<int64_t>(begin - starts[i], 0) * kBlock;
        const int64_t last = std::min((end - starts[i]) * kBlock, sizes[i]);
        visit_floating(dtypes[i], [&]<class T>() {
          rule(a.input<double>(0),
               Row<T>{&a.inputs[1 + i * (width + 1)], &a.outputs[i * width], first, last - first});
        });
      }
    });
    for (size_t row = 1; Rule::kCountsSteps && row <= sizes.size(); ++row) {
      *a.output<float>(row * width - 1) = *a.input<float>(row * (width + 1)) + 1;
    }
  }};
}

// Every operand of a row follows its parameter's order of axes.
template <class Rule>
Kernel prepare(const Signature& s) {
  const int width = Rule(s).outputs();
  Signature wanted = s;
  wanted.inputs[0] = Layout::row_major(DType::f64, s.inputs[0].shape);
  for (size_t row = 0; row * width < s.outputs.size(); ++row) {
    const Layout& value = s.outputs[row * width];
    const auto inputs = wanted.inputs.begin() + 1 + row * (width + 1);
    std::fill_n(inputs, width + 1, Layout::dense(widened(value.dtype), value.shape, value.order()));
    if (Rule::kCountsSteps) inputs[width] = Layout::row_major(DType::f32, {});
    std::copy_n(inputs + 1, width, wanted.outputs.begin() + row * width);
  }
  return staged(s, wanted, dense_kernel<Rule>);
}

// The inputs are the settings, then a row for each parameter: its gradient, its value and its
// state. The outputs are the rows without their gradients.
void check_update(const Signature& s) {
  const bool is_adam = s.op == "adam_update";
  const size_t width = is_adam ? 4 + s.flag("amsgrad") : 1 + s.flag("has_velocity");
  const size_t rows = s.outputs.size() / width;
  check(s.outputs.size() == rows * width && s.inputs.size() == 1 + rows * (width + 1),
        "a gradient, a value and a whole state for each parameter");
  check_tensor("the settings", s.inputs[0], s.inputs[0].dtype, {is_adam ? 5 : 4});
  for (size_t row = 0; row < rows; ++row) {
    const Layout* inputs = &s.inputs[1 + row * (width + 1)];
    for (size_t i = 0; i <= width; ++i) {
      const bool is_step_count = is_adam && i == width;
      const Dims shape = is_step_count ? Dims() : inputs[1].shape;
      check(is_floating(inputs[i].dtype) && inputs[i].shape == shape,
            "a gradient and a state that are floating, and of their parameter's shape");
      if (i > 0) check_tensor("an output", s.outputs[row * width + i - 1], inputs[i].dtype, shape);
    }
  }
}

void add_kernels(Registry& registry) {
  registry.add("sgd_update", prepare<Sgd>, check_update);
  registry.add("adam_update", prepare<Adam>, check_update);
}

const KernelFile file(kIsa, add_kernels);

}  // namespace
}  // namespace tenon::TENON_ISA
