// Conveniences over <tenon/plugin.h>.
#pragma once

#include <tenon/plugin.h>

#include <algorithm>
#include <initializer_list>
#include <numeric>
#include <span>

namespace deepmd {

constexpr DLDataType kInt32{kDLInt, 32, 1}, kFloat64{kDLFloat, 64, 1};

using Integers = std::span<const int64_t>;

inline Integers integers(const tenon_attribute& attribute) {
  return {attribute.integers, static_cast<size_t>(attribute.count)};
}

inline int64_t sum(Integers values) { return std::reduce(values.begin(), values.end()); }

constexpr tenon_attribute required(const char* name, int32_t kind) {
  return {.name = name, .kind = kind, .required = 1};
}

// A shape rule. Since a failure sticks, a rule states its needs one after another.
class Rule {
 public:
  using Sizes = std::initializer_list<tenon_size>;

  explicit Rule(tenon_rule* rule) : rule_(rule) {}

  tenon_size operator()(int64_t number) const { return rule_->constant(rule_, number); }

  tenon_size size(int input, int axis) const {
    return axis < rule_->inputs[input].ndim ? rule_->inputs[input].sizes[axis] : (*this)(0);
  }

  DLDataType real(int input) const {
    const DLDataType dtype = rule_->inputs[input].dtype;
    if (dtype.code != kDLFloat || dtype.bits < 32) {
      rule_->fail(rule_, TENON_ERROR_DTYPE, "it takes float32 or float64. Convert the input.");
    }
    return dtype;
  }

  bool require(bool holds, const char* need) const {
    if (!holds) rule_->fail(rule_, TENON_ERROR_ARGUMENT, "it needs %s. Correct that.", need);
    return holds;
  }

  // The slots of each neighbour type. It is empty if it is refused.
  Integers sel(int attribute) const {
    const Integers sel = integers(rule_->attributes[attribute]);
    const bool fits = std::ranges::all_of(sel, [](int64_t n) { return n >= 0 && n <= 1 << 20; });
    return require(fits && sum(sel) > 0, "a sel of 0 to 2^20 slots a type") ? sel : Integers{};
  }

  void input(int index, const char* name, DLDataType dtype, Sizes sizes) const {
    const tenon_shape& given = rule_->inputs[index];
    if (given.dtype.code != dtype.code || given.dtype.bits != dtype.bits) {
      rule_->fail(rule_, TENON_ERROR_DTYPE, "%s is not %s%d. Convert it.", name,
                  dtype.code == kDLInt ? "int" : "float", dtype.bits);
    } else if (given.ndim != std::ssize(sizes)) {
      rule_->fail(rule_, TENON_ERROR_SHAPE, "%s has %d axes. Give it %zu.", name, given.ndim,
                  sizes.size());
    } else {
      const tenon_size* next = given.sizes;
      for (const tenon_size size : sizes) rule_->require_equal(rule_, *next++, size, name);
    }
  }

  void output(int index, DLDataType dtype, Sizes sizes) const {
    tenon_shape& shape = rule_->outputs[index] = {dtype, static_cast<int32_t>(sizes.size())};
    std::ranges::copy(sizes, shape.sizes);
  }

 private:
  tenon_rule* rule_;
};

template <class T>
const T* input(const tenon_call* call, int index) {
  return static_cast<const T*>(call->inputs[index].data);
}

template <class T>
T* output(const tenon_call* call, int index) {
  return static_cast<T*>(call->outputs[index].data);
}

// Runs `body(begin, end, worker)` on Tenon's threads.
template <class Body>
int parallel(const tenon_call* call, int64_t count, int64_t grain, Body body) {
  const auto run = [](void* data, int64_t begin, int64_t end, int32_t worker) {
    (*static_cast<Body*>(data))(begin, end, worker);
  };
  return call->parallel_for(call, count, grain, run, &body);
}

// The kernel for the dtype of the first input.
template <int (*Single)(const tenon_call*), int (*Double)(const tenon_call*)>
int by_dtype(const tenon_call* call) {
  return call->inputs[0].dtype.bits == 32 ? Single(call) : Double(call);
}

// Hands out aligned parts of a scratch. Over no memory, it only counts the bytes.
class Parts {
 public:
  explicit Parts(void* memory = nullptr) : memory_(static_cast<char*>(memory)) {}

  template <class T>
  T* take(int64_t count) {
    T* part = memory_ ? reinterpret_cast<T*>(memory_ + bytes_) : nullptr;
    bytes_ += (count * sizeof(T) + 63) / 64 * 64;
    return part;
  }

  int64_t bytes() const { return bytes_; }

 private:
  char* memory_;
  int64_t bytes_ = 0;
};

// A count may pass its section's slots, when the farthest neighbours were left out.
inline int64_t filled(int32_t count, int64_t slots) { return std::clamp<int64_t>(count, 0, slots); }

}  // namespace deepmd
