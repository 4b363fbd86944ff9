#include "kernel/signature.h"

#include "base/error.h"

namespace tenon {

const Attribute& Signature::attribute(std::string_view name) const {
  const auto found = attributes.find(name);
  if (found == attributes.end()) {
    throw Error(Error::Kind::internal, "the attribute '" + std::string(name) + "' is missing.");
  }
  return found->second;
}

}  // namespace tenon
