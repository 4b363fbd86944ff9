// Runs a plug-in's shape rule, on integers or on symbolic sizes.
#pragma once

#include <span>

#include "plugin/attributes.h"

namespace tenon {

// The arithmetic behind the opaque `tenon_size` handles of a shape rule. Any of these functions may
// throw.
class SizeAlgebra {
 public:
  enum class Operation { add, subtract, multiply, floor_divide, minimum, maximum };

  virtual tenon_size constant(int64_t value) = 0;
  virtual tenon_size combine(Operation operation, tenon_size a, tenon_size b) = 0;
  virtual bool is_equal(tenon_size a, tenon_size b) = 0;
  virtual bool is_at_least(tenon_size a, tenon_size b) = 0;
  virtual std::string describe(tenon_size size) = 0;

 protected:
  ~SizeAlgebra() = default;
};

// A dtype, and a shape of size handles.
struct SizedType {
  DType dtype;
  std::vector<tenon_size> sizes;
};

// Returns the outputs that an op's shape rule gives. Each attribute of kind TENON_SIZE must have
// its `size` set.
std::vector<SizedType> run_shape_rule(const tenon_op& op, SizeAlgebra& algebra,
                                      std::span<const SizedType> inputs,
                                      std::span<const tenon_attribute> attributes);

// Runs the shape rule on a signature's concrete sizes. The outputs are row-major.
std::vector<Layout> run_shape_rule(const tenon_op& op, const Signature& signature);

}  // namespace tenon
