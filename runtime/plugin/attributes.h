#pragma once

#include <tenon/plugin.h>

#include "kernel/signature.h"

namespace tenon {

using Attributes = decltype(Signature::attributes);

// The attributes of a call as a plug-in's functions read them: in the order of the op's table, with
// defaults for those that the call lacks.
class AttributeTable {
 public:
  // Throws `Error` for an attribute that is unknown, has the wrong type, or is required and
  // missing.
  AttributeTable(const tenon_op& op, Attributes given);
  AttributeTable(const AttributeTable&) = delete;

  std::vector<tenon_attribute> entries;

 private:
  // Owns the strings and lists that `entries` point into.
  Attributes values_;
};

}  // namespace tenon
