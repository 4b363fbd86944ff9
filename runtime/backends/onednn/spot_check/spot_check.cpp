#include "backends/onednn/spot_check/spot_check.h"

#include <algorithm>
#include <atomic>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <optional>
#include <set>
#include <sstream>

#include "backends/onednn/offer.h"
#include "backends/onednn/spot_check/reference.h"
#include "backends/onednn/switches.h"
#include "base/warning.h"
#include "kernel/nan_watch.h"

namespace tenon::onednn {
namespace {

constexpr const char* kFailedCheck = "oneDNN failed its spot check on this op and these shapes";
// A run on zeros or NaNs proves nothing, and warm-up runs often use such data. So the check is
// repeated until a run is informative, but at most this many times.
constexpr int kMaxAttempts = 8;

// The signatures that have failed in this process. They outlive the caches of kernels.
class FailedSignatures {
 public:
  // Returns whether the signature is new.
  bool add(const Signature& signature) {
    const std::lock_guard lock(mutex_);
    is_empty_ = false;
    return keys_.insert(key_of(signature)).second;
  }

  bool contains(const Signature& signature) {
    if (is_empty_) return false;
    const std::lock_guard lock(mutex_);
    return keys_.contains(key_of(signature));
  }

 private:
  using Key = std::tuple<std::string, std::vector<Dims>, decltype(Signature::attributes), int>;

  static Key key_of(const Signature& signature) {
    std::vector<Dims> operands;
    for (const Layout& input : signature.inputs) {
      operands.insert(operands.end(),
                      {{static_cast<int>(input.dtype)}, input.shape, input.strides});
    }
    operands.push_back(signature.outputs[0].shape);
    return {signature.op, operands, signature.attributes, signature.threads};
  }

  ForkSafeMutex mutex_;
  std::atomic<bool> is_empty_ = true;
  std::set<Key> keys_;
};

FailedSignatures& failed_signatures() {
  static auto* failed = new FailedSignatures;
  return *failed;
}

// The maximum finite magnitude in a dense tensor.
double max_finite_magnitude(const TensorView& tensor) {
  double maximum = 0;
  for (int64_t i = 0, count = tensor.layout.numel(); i < count; ++i) {
    const double magnitude = std::abs(tensor[i]);
    if (magnitude <= FLT_MAX) maximum = std::max(maximum, magnitude);
  }
  return maximum;
}

// The error that one term of a convolution or a matmul may add, beyond what its own size explains.
// Finding it takes a pass over the operands, so it is asked for only when an element looks wrong.
double extra_error_per_term(const std::vector<TensorView>& inputs, bool uses_winograd) {
  const double max_a = max_finite_magnitude(inputs[0]), max_b = max_finite_magnitude(inputs[1]);
  // Some kernels treat a denormal factor as zero, however large the other factor is.
  const double flushed = FLT_MIN * (max_a + max_b);
  // Winograd's method mixes a tile's pixels, so a large one adds rounding error to its neighbours.
  const double mixed = uses_winograd ? 1e-5 * max_a * max_b : 0;
  return flushed + mixed;
}

std::string warning_text(const Signature& signature, const std::string& implementation,
                         double actual, double expected) {
  const dnnl::version_t& version = *dnnl::version();
  std::ostringstream text;
  text << signature.op << ": oneDNN " << version.major << '.' << version.minor << '.'
       << version.patch << " (" << implementation << ") failed its spot check on the inputs ";
  for (const Layout& input : signature.inputs) {
    text << name_of(input.dtype) << " (";
    for (int axis = 0; axis < input.rank(); ++axis) text << (axis ? ", " : "") << input.shape[axis];
    text << "), ";
  }
  text << "with threads=" << signature.threads << ": expected an element to be " << expected
       << ", got " << actual << ". The native kernel runs in its place, so the results are "
       << "correct. Please report this message to Tenon's maintainers.";
  return text.str();
}

// The state of one kernel's check. Threads that start the kernel at once each check their own run.
class SpotCheck {
 public:
  SpotCheck(Signature signature, std::string implementation)
      : signature_(std::move(signature)), implementation_(std::move(implementation)) {}

  bool is_finished() const { return attempts_left_.load(std::memory_order_acquire) <= 0; }
  bool has_failed() const { return has_failed_; }

  void run_and_check(const std::function<void(const KernelArgs&)>& run,
                     const KernelArgs& arguments) {
    // A kernel that works in place destroys an input, which the reference and a rerun both need.
    const int64_t saved_bytes = signature_.in_place ? signature_.outputs[0].bytes() : 0;
    const PooledBuffer saved = saved_bytes ? PooledBuffer(saved_bytes) : PooledBuffer();
    if (saved_bytes) std::memcpy(saved.data(), arguments.output(), saved_bytes);

    // A NaN that oneDNN lost must be known now, or it would look like a wrong result.
    const NanWatch::Scope unwatched(nullptr);
    run(arguments);
    if (arguments.fallback_reason) return;

    std::vector<TensorView> inputs;
    for (size_t i = 0; i < signature_.inputs.size(); ++i) {
      const bool is_overwritten = saved_bytes && arguments.input(i) == arguments.output();
      inputs.push_back({is_overwritten ? saved.data() : arguments.input(i), signature_.inputs[i]});
    }
    const std::vector<ExpectedElement> expected = expected_elements(signature_, inputs);
    const ExpectedElement* wrong = find_mismatch(expected, inputs, arguments);
    if (!wrong) {
      const bool is_conclusive = std::ranges::any_of(expected, &ExpectedElement::is_informative);
      attempts_left_ -= is_conclusive ? kMaxAttempts : 1;
      return;
    }

    const double actual = actual_value(*wrong, arguments);
    if (saved_bytes) std::memcpy(arguments.output(), saved.data(), saved_bytes);
    arguments.fallback_reason = kFailedCheck;
    has_failed_ = true;
    attempts_left_ = 0;
    if (failed_signatures().add(signature_)) {
      warn(warning_text(signature_, implementation_, actual, wrong->value));
    }
  }

 private:
  double actual_value(const ExpectedElement& element, const KernelArgs& arguments) const {
    const TensorView output{arguments.output(element.output), signature_.outputs[element.output]};
    return output[element.offset];
  }

  const ExpectedElement* find_mismatch(const std::vector<ExpectedElement>& expected,
                                       const std::vector<TensorView>& inputs,
                                       const KernelArgs& arguments) const {
    std::optional<double> extra_error;
    for (const ExpectedElement& element : expected) {
      if (!element.is_comparable()) continue;
      const double error = std::abs(actual_value(element, arguments) - element.value);
      if (error <= element.tolerance) continue;
      if (!element.term_count) return &element;
      if (!extra_error) {
        extra_error = extra_error_per_term(inputs, implementation_.starts_with("winograd"));
      }
      // The error is NaN if the output is, and that is a mismatch.
      if (!(error <= element.tolerance + element.term_count * *extra_error)) return &element;
    }
    return nullptr;
  }

  const Signature signature_;
  const std::string implementation_;
  std::atomic<int> attempts_left_ = kMaxAttempts;
  std::atomic<bool> has_failed_ = false;
};

}  // namespace

Kernel prepare_spot_checked(const Signature& signature, const KernelFactory& prepare) {
  require(!failed_signatures().contains(signature), kFailedCheck);
  Kernel kernel = prepare(signature);
  if (!kernel || !spot_check_enabled()) return kernel;

  const auto check = std::make_shared<SpotCheck>(signature, kernel.note);
  kernel.run = [check, run = std::move(kernel.run)](const KernelArgs& arguments) {
    if (!check->is_finished()) {
      check->run_and_check(run, arguments);
    } else if (check->has_failed()) {
      arguments.fallback_reason = kFailedCheck;
    } else {
      run(arguments);
    }
  };
  return kernel;
}

}  // namespace tenon::onednn
