#include "plugin/rule.h"

#include <algorithm>

#include "plugin/fault.h"
#include "plugin/table.h"
#include "plugin/tensors.h"

namespace tenon {
namespace {

using Operation = SizeAlgebra::Operation;

struct Rule : tenon_rule {
  SizeAlgebra& algebra;
  Fault fault;
};

template <class Body>
int guarded(tenon_rule* rule, const Body& body) {
  Rule& self = *static_cast<Rule*>(rule);
  return self.fault.guard([&] { body(self.algebra); });
}

tenon_size constant(tenon_rule* rule, int64_t value) {
  tenon_size result{};
  guarded(rule, [&](SizeAlgebra& algebra) { result = algebra.constant(value); });
  return result;
}

template <Operation operation>
tenon_size combine(tenon_rule* rule, tenon_size a, tenon_size b) {
  tenon_size result{};
  guarded(rule, [&](SizeAlgebra& algebra) {
    if (operation == Operation::floor_divide && algebra.is_equal(b, algebra.constant(0))) {
      throw Error(Error::Kind::shape, "a size is divided by 0. Check the attributes and shapes.");
    }
    result = algebra.combine(operation, a, b);
  });
  return result;
}

template <bool exactly>
int require(tenon_rule* rule, tenon_size a, tenon_size b, const char* what) {
  return guarded(rule, [&](SizeAlgebra& algebra) {
    if (exactly ? algebra.is_equal(a, b) : algebra.is_at_least(a, b)) return;
    throw Error(Error::Kind::shape, std::string(what ? what : "a size") + " is " +
                                        algebra.describe(a) + ". It must be " +
                                        (exactly ? "" : "at least ") + algebra.describe(b) + ".");
  });
}

int fail(tenon_rule* rule, int code, const char* format, ...) {
  const auto kind = code == TENON_ERROR_SHAPE   ? Error::Kind::shape
                    : code == TENON_ERROR_DTYPE ? Error::Kind::dtype
                                                : Error::Kind::argument;
  std::va_list values;
  va_start(values, format);
  static_cast<Rule*>(rule)->fault.report(kind, format, values);
  va_end(values);
  return code;
}

// A handle is the size itself.
class Integers final : public SizeAlgebra {
 public:
  tenon_size constant(int64_t value) override { return {value}; }

  tenon_size combine(Operation operation, tenon_size a, tenon_size b) override {
    const auto result = exact(operation, a.handle, b.handle);
    if (result == static_cast<int64_t>(result)) return {static_cast<int64_t>(result)};
    throw Error(Error::Kind::shape, "a size does not fit 64 bits. Check the attributes.");
  }

  bool is_equal(tenon_size a, tenon_size b) override { return a.handle == b.handle; }
  bool is_at_least(tenon_size a, tenon_size b) override { return a.handle >= b.handle; }
  std::string describe(tenon_size size) override { return std::to_string(size.handle); }

 private:
  static __int128_t exact(Operation operation, __int128_t a, __int128_t b) {
    switch (operation) {
      case Operation::add:
        return a + b;
      case Operation::subtract:
        return a - b;
      case Operation::multiply:
        return a * b;
      case Operation::floor_divide:
        return a / b - (a % b != 0 && (a < 0) != (b < 0));
      case Operation::minimum:
        return std::min(a, b);
      default:
        return std::max(a, b);
    }
  }
};

}  // namespace

std::vector<SizedType> apply_rule(const tenon_op& op, SizeAlgebra& algebra,
                                  std::span<const SizedType> inputs,
                                  std::span<const tenon_attribute> attributes) {
  if (inputs.size() != words_of(op.inputs).size()) {
    throw Error(Error::Kind::argument,
                "got " + std::to_string(inputs.size()) + " operands. It takes: " + op.inputs + ".");
  }
  std::vector<tenon_shape> given, made(words_of(op.outputs).size(), {.ndim = -1});
  for (const auto& [dtype, sizes] : inputs) {
    if (sizes.size() > TENON_MAX_RANK) {
      throw Error(Error::Kind::shape, "an operand has too many axes. Use at most 32.");
    }
    given.push_back({dlpack_type(dtype), static_cast<int32_t>(sizes.size())});
    std::ranges::copy(sizes, given.back().sizes);
  }

  Rule rule{{given.data(), attributes.data(), made.data(), constant, combine<Operation::add>,
             combine<Operation::subtract>, combine<Operation::multiply>,
             combine<Operation::floor_divide>, combine<Operation::minimum>,
             combine<Operation::maximum>, require<true>, require<false>, fail},
            algebra};
  rule.fault.finish(op.shape(&rule));

  std::vector<SizedType> outputs;
  for (const tenon_shape& shape : made) {
    if (shape.ndim < 0 || shape.ndim > TENON_MAX_RANK) {
      throw Error(Error::Kind::plugin,
                  "the shape rule gave an output no valid ndim. Set it in each output.");
    }
    outputs.push_back({from_dlpack(shape.dtype), {shape.sizes, shape.sizes + shape.ndim}});
  }
  return outputs;
}

std::vector<Layout> apply_rule(const tenon_op& op, const Signature& signature) {
  AttributeTable attributes(op, signature.attributes);
  for (tenon_attribute& entry : attributes.entries) entry.size = {entry.integer};
  std::vector<SizedType> inputs;
  for (const Layout& layout : signature.inputs) {
    inputs.push_back({layout.dtype});
    for (const int64_t size : layout.shape) inputs.back().sizes.push_back({size});
  }

  Integers integers;
  std::vector<Layout> outputs;
  for (const auto& [dtype, sizes] : apply_rule(op, integers, inputs, attributes.entries)) {
    Dims shape;
    for (const tenon_size size : sizes) shape.push_back(size.handle);
    check_sizes(shape);
    outputs.push_back(Layout::row_major(dtype, shape));
  }
  return outputs;
}

}  // namespace tenon
