// C++ helpers for <tenon/plugin.h>: shape rules, typed access to tensors, threads and scratch
// memory.
#pragma once

#include <tenon/plugin.h>

#include <algorithm>
#include <initializer_list>
#include <numeric>
#include <span>
#include <string>

namespace deepmd {

constexpr DLDataType kInt32{kDLInt, 32, 1};
constexpr DLDataType kFloat64{kDLFloat, 64, 1};
constexpr int64_t kMaxSlotsPerType = 1 << 20;
constexpr int kScratchAlignment = 64;

inline std::string dtype_name(DLDataType dtype) {
  if (dtype.code == kDLBool) return "bool";
  const char* family = dtype.code == kDLInt      ? "int"
                       : dtype.code == kDLUInt   ? "uint"
                       : dtype.code == kDLBfloat ? "bfloat"
                                                 : "float";
  return family + std::to_string(dtype.bits);
}

using Integers = std::span<const int64_t>;

inline Integers integers(const tenon_attribute& attribute) {
  return {attribute.integers, static_cast<size_t>(attribute.count)};
}

inline int64_t sum(Integers values) { return std::reduce(values.begin(), values.end()); }

constexpr tenon_attribute required(const char* name, int32_t kind) {
  return {.name = name, .kind = kind, .required = 1};
}

// Checks an op's inputs and declares its outputs. The host remembers the first failure, so a shape
// function can make its checks one after another without testing each result.
class ShapeRule {
 public:
  using Sizes = std::initializer_list<tenon_size>;

  explicit ShapeRule(tenon_rule* rule) : rule_(rule) {}

  // Wraps a number as a symbolic size.
  tenon_size operator()(int64_t number) const { return rule_->constant(rule_, number); }

  tenon_size size(int input, int axis) const {
    return axis < rule_->inputs[input].ndim ? rule_->inputs[input].sizes[axis] : (*this)(0);
  }

  // Returns the dtype of an input that must be float32 or float64.
  DLDataType float_dtype(int input) const {
    const DLDataType dtype = rule_->inputs[input].dtype;
    if (dtype.code != kDLFloat || dtype.bits < 32) {
      rule_->fail(rule_, TENON_ERROR_DTYPE,
                  "input %d is %s, expected float32 or float64. Convert it.", input,
                  dtype_name(dtype).c_str());
    }
    return dtype;
  }

  // Fails with a printf-style message unless `condition` holds, and returns `condition`.
  template <class First, class... Rest>
  bool require(bool condition, const char* format, First first, Rest... rest) const {
    if (!condition) rule_->fail(rule_, TENON_ERROR_ARGUMENT, format, first, rest...);
    return condition;
  }

  void require_at_least(tenon_size size, tenon_size min, const char* name) const {
    rule_->require_at_least(rule_, size, min, name);
  }

  // Returns the number of slots for each neighbour type, or an empty span if that is not valid.
  Integers sel(int attribute) const {
    const Integers sel = integers(rule_->attributes[attribute]);
    for (const int64_t slots : sel) {
      if (!require(slots >= 0 && slots <= kMaxSlotsPerType,
                   "sel has the entry %lld. Use 0 to 2^20 slots for each type.",
                   static_cast<long long>(slots))) {
        return {};
      }
    }
    const bool has_slots = require(
        sum(sel) > 0, "sel has no slots in its %zu entries. Give at least one.", sel.size());
    return has_slots ? sel : Integers{};
  }

  // Requires an input to have this dtype and these sizes.
  void input(int index, const char* name, DLDataType dtype, Sizes sizes) const {
    const tenon_shape& actual = rule_->inputs[index];
    if (actual.dtype.code != dtype.code || actual.dtype.bits != dtype.bits) {
      rule_->fail(rule_, TENON_ERROR_DTYPE, "%s is %s, expected %s. Convert it.", name,
                  dtype_name(actual.dtype).c_str(), dtype_name(dtype).c_str());
    } else if (actual.ndim != std::ssize(sizes)) {
      rule_->fail(rule_, TENON_ERROR_SHAPE, "%s has %d dimensions, expected %zu. Reshape it.", name,
                  actual.ndim, sizes.size());
    } else {
      const tenon_size* next = actual.sizes;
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

// Calls the kernel for the dtype of the first input.
template <int (*Float32Kernel)(const tenon_call*), int (*Float64Kernel)(const tenon_call*)>
int dispatch_dtype(const tenon_call* call) {
  return call->inputs[0].dtype.bits == 32 ? Float32Kernel(call) : Float64Kernel(call);
}

// Carves aligned arrays out of scratch memory. Without memory it only adds up their sizes, so the
// same constructor can both measure the scratch and lay it out.
class ScratchAllocator {
 public:
  explicit ScratchAllocator(void* memory = nullptr) : memory_(static_cast<char*>(memory)) {}

  template <class T>
  T* take(int64_t count) {
    T* array = memory_ ? reinterpret_cast<T*>(memory_ + bytes_) : nullptr;
    bytes_ += (count * sizeof(T) + kScratchAlignment - 1) / kScratchAlignment * kScratchAlignment;
    return array;
  }

  int64_t bytes() const { return bytes_; }

 private:
  char* memory_;
  int64_t bytes_ = 0;
};

// Returns the number of filled slots. A count exceeds `slots` if the farthest neighbours were
// dropped.
inline int64_t filled_slots(int32_t count, int64_t slots) {
  return std::clamp<int64_t>(count, 0, slots);
}

}  // namespace deepmd
