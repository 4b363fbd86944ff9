#pragma once

#include <tenon/plugin.h>

#include "kernel/signature.h"

namespace tenon {

using Attributes = decltype(Signature::attributes);

// An op's attributes as its functions read them: in its order, with defaults for the missing.
class AttributeTable {
 public:
  // Throws `Error` for an attribute that is unknown, of another kind, or required and missing.
  AttributeTable(const tenon_op& op, Attributes given);
  AttributeTable(const AttributeTable&) = delete;

  std::vector<tenon_attribute> entries;

 private:
  // What the entries point into.
  Attributes values_;
};

}  // namespace tenon
