#include "plugin/shape_rule.h"

#include <algorithm>

#include "plugin/deferred_error.h"
#include "plugin/dlpack.h"
#include "plugin/table_validation.h"

namespace tenon {
namespace {

using Operation = SizeAlgebra::Operation;

struct ShapeRuleContext : tenon_rule {
  SizeAlgebra& algebra;
  DeferredError error;
};

template <class Body>
int call_guarded(tenon_rule* rule, const Body& body) {
  ShapeRuleContext& self = *static_cast<ShapeRuleContext*>(rule);
  return self.error.guard([&] { body(self.algebra); });
}

tenon_size constant(tenon_rule* rule, int64_t value) {
  tenon_size result{};
  call_guarded(rule, [&](SizeAlgebra& algebra) { result = algebra.constant(value); });
  return result;
}

template <Operation operation>
tenon_size combine(tenon_rule* rule, tenon_size a, tenon_size b) {
  tenon_size result{};
  call_guarded(rule, [&](SizeAlgebra& algebra) {
    if (operation == Operation::floor_divide && algebra.is_equal(b, algebra.constant(0))) {
      throw Error(Error::Kind::shape,
                  "the shape rule found a size divided by 0. Check the attributes and shapes.");
    }
    result = algebra.combine(operation, a, b);
  });
  return result;
}

template <bool must_equal>
int require(tenon_rule* rule, tenon_size a, tenon_size b, const char* what) {
  return call_guarded(rule, [&](SizeAlgebra& algebra) {
    if (must_equal ? algebra.is_equal(a, b) : algebra.is_at_least(a, b)) return;
    throw Error(Error::Kind::shape,
                std::string(what ? what : "a size") + " is " + algebra.describe(a) +
                    ". It must be " + (must_equal ? "" : "at least ") + algebra.describe(b) + ".");
  });
}

int fail(tenon_rule* rule, int code, const char* format, ...) {
  const auto kind = code == TENON_ERROR_SHAPE   ? Error::Kind::shape
                    : code == TENON_ERROR_DTYPE ? Error::Kind::dtype
                                                : Error::Kind::argument;
  std::va_list values;
  va_start(values, format);
  static_cast<ShapeRuleContext*>(rule)->error.report(kind, format, values);
  va_end(values);
  return code;
}

// Concrete sizes: a handle is the size itself.
class IntegerAlgebra final : public SizeAlgebra {
 public:
  tenon_size constant(int64_t value) override { return {value}; }

  tenon_size combine(Operation operation, tenon_size a, tenon_size b) override {
    const auto result = compute_wide(operation, a.handle, b.handle);
    if (result == static_cast<int64_t>(result)) return {static_cast<int64_t>(result)};
    throw Error(Error::Kind::shape,
                "the shape rule computed a size from " + describe(a) + " and " + describe(b) +
                    " that does not fit 64 bits. Use smaller attributes or inputs.");
  }

  bool is_equal(tenon_size a, tenon_size b) override { return a.handle == b.handle; }
  bool is_at_least(tenon_size a, tenon_size b) override { return a.handle >= b.handle; }
  std::string describe(tenon_size size) override { return std::to_string(size.handle); }

 private:
  static __int128_t compute_wide(Operation operation, __int128_t a, __int128_t b) {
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

std::vector<SizedType> run_shape_rule(const tenon_op& op, SizeAlgebra& algebra,
                                      std::span<const SizedType> inputs,
                                      std::span<const tenon_attribute> attributes) {
  if (inputs.size() != split_names(op.inputs).size()) {
    throw Error(Error::Kind::argument, std::string("expected the inputs (") + op.inputs +
                                           "), got " + std::to_string(inputs.size()) +
                                           " inputs. Give one tensor for each name.");
  }
  std::vector<tenon_shape> input_shapes;
  std::vector<tenon_shape> output_shapes(split_names(op.outputs).size(), {.ndim = -1});
  for (const auto& [dtype, sizes] : inputs) {
    if (sizes.size() > TENON_MAX_RANK) {
      throw Error(Error::Kind::shape,
                  "an input has " + std::to_string(sizes.size()) + " axes. Use at most 32.");
    }
    input_shapes.push_back({dlpack_type(dtype), static_cast<int32_t>(sizes.size())});
    std::ranges::copy(sizes, input_shapes.back().sizes);
  }

  ShapeRuleContext rule{
      {input_shapes.data(), attributes.data(), output_shapes.data(), constant,
       combine<Operation::add>, combine<Operation::subtract>, combine<Operation::multiply>,
       combine<Operation::floor_divide>, combine<Operation::minimum>, combine<Operation::maximum>,
       require<true>, require<false>, fail},
      algebra};
  rule.error.rethrow_if_failed(op.shape(&rule));

  std::vector<SizedType> outputs;
  for (const tenon_shape& shape : output_shapes) {
    if (shape.ndim < 0 || shape.ndim > TENON_MAX_RANK) {
      throw Error(Error::Kind::plugin, "the shape rule left an output's ndim at " +
                                           std::to_string(shape.ndim) +
                                           ". It must set the ndim of each output, from 0 to 32.");
    }
    outputs.push_back({from_dlpack(shape.dtype), {shape.sizes, shape.sizes + shape.ndim}});
  }
  return outputs;
}

std::vector<Layout> run_shape_rule(const tenon_op& op, const Signature& signature) {
  AttributeTable attributes(op, signature.attributes);
  for (tenon_attribute& entry : attributes.entries) entry.size = {entry.integer};
  std::vector<SizedType> inputs;
  for (const Layout& layout : signature.inputs) {
    inputs.push_back({layout.dtype});
    for (const int64_t size : layout.shape) inputs.back().sizes.push_back({size});
  }

  IntegerAlgebra algebra;
  std::vector<Layout> outputs;
  for (const auto& [dtype, sizes] : run_shape_rule(op, algebra, inputs, attributes.entries)) {
    Dims shape;
    for (const tenon_size size : sizes) shape.push_back(size.handle);
    check_sizes(shape);
    outputs.push_back(Layout::row_major(dtype, shape));
  }
  return outputs;
}

}  // namespace tenon
