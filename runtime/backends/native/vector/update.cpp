// Fused SGD and Adam steps for many parameters at once.
//
// The first input holds the hyperparameters, in float64. Then each parameter has a group of inputs:
// its gradient, its value, and its optimizer state. The outputs are the same groups without the
// gradients, and may be the same memory as the inputs.
//
// The parameters are treated as one long sequence of blocks of `kBlockSize` elements, which the
// threads divide. Each element is read and written once.
#include <algorithm>

#include "backends/native/vector/math.h"
#include "backends/native/vector/simd_helpers.h"
#include "kernel/registry.h"
#include "kernel/staging.h"

namespace tenon::TENON_ISA {
namespace {

// Threads split a parameter only between blocks, so no result depends on the number of threads.
constexpr int64_t kBlockSize = 64;
static_assert(kBlockSize % kLanes<float> == 0);

// A range of elements of one parameter's group of operands.
template <class T>
struct ParameterRange {
  const Operand *inputs, *outputs;
  int64_t first, count;

  const T* grad() const { return static_cast<const T*>(inputs[0].data) + first; }
  const T* old_state(int index) const {
    return static_cast<const T*>(inputs[1 + index].data) + first;
  }
  T* new_state(int index) const { return static_cast<T*>(outputs[index].data) + first; }
};

// Flushes denormals to zero. A moving average of zeros would otherwise settle on a denormal, and
// slow down every later step.
template <class V>
V flush_denormals(V x) {
  return abs(x) < std::numeric_limits<Lane<V>>::min() ? V{} : x;
}

// The hyperparameters are the learning rate, momentum, dampening and weight decay. The state is the
// velocity, if there is momentum.
struct Sgd {
  static constexpr bool kCountsSteps = false;
  bool has_velocity, nesterov, maximize;

  explicit Sgd(const Signature& s)
      : has_velocity(s.flag("has_velocity")),
        nesterov(s.flag("nesterov")),
        maximize(s.flag("maximize")) {}

  int output_count() const { return 1 + has_velocity; }

  template <class T>
  [[gnu::flatten]] void operator()(const double* hyperparameters, ParameterRange<T> range) const {
    const T rate = hyperparameters[0];
    const T momentum = hyperparameters[1];
    const T undampened = 1 - hyperparameters[2];
    const T decay = hyperparameters[3];
    const T sign = maximize ? -1 : 1;
    const T* grads = range.grad();
    const T* values = range.old_state(0);
    const T* velocities = range.old_state(output_count() - 1);
    T* new_values = range.new_state(0);
    T* new_velocities = range.new_state(output_count() - 1);
    for_each_chunk<T>(range.count, [=, *this](auto chunk) {
      const auto value = chunk.read(values);
      auto direction = sign * chunk.read(grads);
      if (decay != 0) direction += decay * value;
      if (has_velocity) {
        const auto velocity =
            flush_denormals(momentum * chunk.read(velocities) + undampened * direction);
        chunk.write(new_velocities, velocity);
        direction = nesterov ? direction + momentum * velocity : velocity;
      }
      chunk.write(new_values, value - rate * direction);
    });
  }
};

// The hyperparameters are the learning rate, both betas, epsilon and weight decay. The state is the
// first moment, the second moment, the maximum second moment under AMSGrad, and the step count in
// float32.
struct Adam {
  static constexpr bool kCountsSteps = true;
  bool amsgrad, decoupled, maximize;

  explicit Adam(const Signature& s)
      : amsgrad(s.flag("amsgrad")), decoupled(s.flag("decoupled")), maximize(s.flag("maximize")) {}

  int output_count() const { return 4 + amsgrad; }

  template <class T>
  [[gnu::flatten]] void operator()(const double* hyperparameters, ParameterRange<T> range) const {
    const double step = *static_cast<const float*>(range.inputs[output_count()].data) + 1.0;
    const T rate = hyperparameters[0] / (1 - std::pow(hyperparameters[1], step));
    const T bias_correction = 1 / std::sqrt(1 - std::pow(hyperparameters[2], step));
    const T beta1 = hyperparameters[1];
    const T one_minus_beta1 = 1 - hyperparameters[1];
    const T beta2 = hyperparameters[2];
    const T one_minus_beta2 = 1 - hyperparameters[2];
    const T epsilon = hyperparameters[3];
    const T sign = maximize ? -1 : 1;
    const T decay = decoupled ? 0 : hyperparameters[4];
    const T decay_factor = decoupled ? 1 - hyperparameters[0] * hyperparameters[4] : 1;
    const T* grads = range.grad();
    const T* values = range.old_state(0);
    const T* means = range.old_state(1);
    const T* squares = range.old_state(2);
    const T* max_squares = range.old_state(2 + amsgrad);
    T* new_values = range.new_state(0);
    T* new_means = range.new_state(1);
    T* new_squares = range.new_state(2);
    T* new_max_squares = range.new_state(2 + amsgrad);
    for_each_chunk<T>(range.count, [=, *this](auto chunk) {
      const auto value = chunk.read(values);
      auto grad = sign * chunk.read(grads);
      if (decay != 0) grad += decay * value;
      const auto mean = flush_denormals(beta1 * chunk.read(means) + one_minus_beta1 * grad);
      auto square = flush_denormals(beta2 * chunk.read(squares) + one_minus_beta2 * grad * grad);
      chunk.write(new_means, mean);
      chunk.write(new_squares, square);
      if (amsgrad) {
        const auto max_square = chunk.read(max_squares);
        square = (max_square > square) | (max_square != max_square) ? max_square : square;
        chunk.write(new_max_squares, square);
      }
      chunk.write(new_values,
                  decay_factor * value - rate * mean / (sqrt(square) * bias_correction + epsilon));
    });
  }
};

// The operands of each parameter must be dense, with one dtype and one memory order.
template <class Optimizer>
Kernel dense_kernel(const Signature& s) {
  const Optimizer optimizer(s);
  // The number of outputs of each parameter. Its inputs are those and its gradient.
  const int num_outputs = optimizer.output_count();
  std::vector<DType> dtypes;
  // The number of elements of each parameter, and the number of blocks before it.
  Dims sizes, starts{0};
  for (size_t i = 0; i < s.outputs.size(); i += num_outputs) {
    dtypes.push_back(s.outputs[i].dtype);
    sizes.push_back(s.outputs[i].numel());
    starts.push_back(starts.back() + ceil_div(sizes.back(), kBlockSize));
  }
  return {[=, threads = s.threads](const KernelArgs& a) {
    parallel_for(
        threads, starts.back(), kGrainSize / kBlockSize, [&](int64_t begin, int64_t end, int) {
          size_t i = std::upper_bound(starts.begin(), starts.end(), begin) - starts.begin() - 1;
          for (; starts[i] < end; ++i) {
            const int64_t first = std::max<int64_t>(begin - starts[i], 0) * kBlockSize;
            const int64_t last = std::min((end - starts[i]) * kBlockSize, sizes[i]);
            visit_floating(dtypes[i], [&]<class T>() {
              optimizer(a.input<double>(0),
                        ParameterRange<T>{&a.inputs[1 + i * (num_outputs + 1)],
                                          &a.outputs[i * num_outputs], first, last - first});
            });
          }
        });
    for (size_t parameter = 1; Optimizer::kCountsSteps && parameter <= sizes.size(); ++parameter) {
      *a.output<float>(parameter * num_outputs - 1) =
          *a.input<float>(parameter * (num_outputs + 1)) + 1;
    }
  }};
}

// Stages the operands of each parameter into the memory order of that parameter.
template <class Optimizer>
Kernel prepare(const Signature& s) {
  const int num_outputs = Optimizer(s).output_count();
  Signature required = s;
  required.inputs[0] = Layout::row_major(DType::f64, s.inputs[0].shape);
  for (size_t parameter = 0; parameter * num_outputs < s.outputs.size(); ++parameter) {
    const Layout& value = s.outputs[parameter * num_outputs];
    const auto inputs = required.inputs.begin() + 1 + parameter * (num_outputs + 1);
    std::fill_n(inputs, num_outputs + 1,
                Layout::dense(compute_dtype(value.dtype), value.shape, value.order()));
    if (Optimizer::kCountsSteps) inputs[num_outputs] = Layout::row_major(DType::f32, {});
    std::copy_n(inputs + 1, num_outputs, required.outputs.begin() + parameter * num_outputs);
  }
  return with_staging(s, required, dense_kernel<Optimizer>);
}

// The comment at the top of this file describes the operands.
void check_update(const Signature& s) {
  const bool is_adam = s.op == "adam_update";
  const size_t num_outputs = is_adam ? 4 + s.flag("amsgrad") : 1 + s.flag("has_velocity");
  const size_t parameters = s.outputs.size() / num_outputs;
  check(s.outputs.size() == parameters * num_outputs &&
            s.inputs.size() == 1 + parameters * (num_outputs + 1),
        "a gradient, a value and a whole state for each parameter");
  check_tensor("the settings", s.inputs[0], s.inputs[0].dtype, {is_adam ? 5 : 4});
  for (size_t parameter = 0; parameter < parameters; ++parameter) {
    const Layout* inputs = &s.inputs[1 + parameter * (num_outputs + 1)];
    for (size_t i = 0; i <= num_outputs; ++i) {
      const bool is_step_count = is_adam && i == num_outputs;
      const Dims shape = is_step_count ? Dims() : inputs[1].shape;
      check(is_floating(inputs[i].dtype) && inputs[i].shape == shape,
            "a gradient and a state that are floating, and of their parameter's shape");
      if (i > 0)
        check_tensor("an output", s.outputs[parameter * num_outputs + i - 1], inputs[i].dtype,
                     shape);
    }
  }
}

void add_kernels(Registry& registry) {
  registry.add("sgd_update", prepare<Sgd>, check_update);
  registry.add("adam_update", prepare<Adam>, check_update);
}

const KernelRegistration registration(kIsa, add_kernels);

}  // namespace
}  // namespace tenon::TENON_ISA
