#pragma once

#include <span>

#include "plugin/attributes.h"

namespace tenon {

// What the handles in a shape rule stand for. Any of these functions may throw.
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

// A dtype and a shape of handles.
struct SizedType {
  DType dtype;
  std::vector<tenon_size> sizes;
};

// The outputs that an op's rule gives. Each attribute of kind TENON_SIZE must have its `size` set.
std::vector<SizedType> apply_rule(const tenon_op& op, SizeAlgebra& algebra,
                                  std::span<const SizedType> inputs,
                                  std::span<const tenon_attribute> attributes);

// The same for sizes that are known. The outputs are row-major.
std::vector<Layout> apply_rule(const tenon_op& op, const Signature& signature);

}  // namespace tenon
