// What the runtime knows about each built-in op. `make derive` generates the schemas, in
// op_schemas.inc, from the ops' declarations in Python. `PrimitiveOptions` documents them there.
#pragma once

#include <optional>
#include <span>

#include "kernel/validation.h"

namespace tenon {

// A `number` is an integer or a float. Booleans are integers.
enum class AttributeType { integer, number, string, integers, floats };

// Which inputs a node may list in `overwrites`. A file may list only the `first_input`, and may
// not contain an op that overwrites its `state`.
enum class Overwrites { nothing, first_input, any_input, state };

// What runs instead of the kernel when an input is empty and an output is not. See
// plan/empty_inputs.h.
enum class OnEmpty { shape_error, index_error, zeros, ones, nan, bias, first_input, skip, run };

// Has a bit for each dtype.
using DTypeSet = uint32_t;

constexpr DTypeSet dtype_set(std::initializer_list<DType> dtypes) {
  DTypeSet set = 0;
  for (const DType dtype : dtypes) set |= DTypeSet{1} << static_cast<int>(dtype);
  return set;
}

constexpr size_t kUnbounded = SIZE_MAX;

struct AttributeSchema {
  std::string_view name;
  AttributeType type;
  // The values that a string may have. Empty if it may have any.
  std::vector<std::string_view> choices;
  // The value for files that were written before the op had this attribute.
  std::optional<int64_t> frozen_default;

  bool has_type(const Attribute& value) const;
};

struct OpSchema {
  struct Arity {
    size_t min, max;
  };

  std::string_view name;
  int64_t version;
  Arity inputs, outputs;
  // The dtypes that the input `data_input` may have, or the output if no input holds data. The
  // op's shape check relates the other tensors' dtypes to that one.
  DTypeSet dtypes;
  std::optional<size_t> data_input;
  std::vector<AttributeSchema> attributes;
  Overwrites overwrites = Overwrites::nothing;
  OnEmpty on_empty = OnEmpty::shape_error;
  // If this is set, `on_empty` applies only when that input is empty.
  std::optional<size_t> on_empty_input;
  bool is_view = false;
  bool is_pointwise = false;
  // A pointwise op whose output is bool, whatever its inputs are.
  bool returns_bool = false;
  // The kernel reads its inputs block by block, so a broadcast one may be larger than the memory.
  bool streams_inputs = false;

  bool accepts(DType dtype) const { return dtypes & dtype_set({dtype}); }

  // Throws `ValidationError` unless the arity, attributes and dtype are as declared. Removes the
  // attributes that only repeat an output's shape.
  void validate(Signature& signature) const;
};

std::span<const OpSchema> op_schemas();

// Returns null unless the op is built in. Control ops have no schema.
const OpSchema* find_schema(std::string_view op);

}  // namespace tenon
