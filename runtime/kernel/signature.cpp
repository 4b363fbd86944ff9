#include "kernel/signature.h"

#include "base/error.h"

namespace tenon {

const Attribute& Signature::attribute(std::string_view name) const {
  const auto found = attributes.find(name);
  if (found == attributes.end()) {
    throw Error(Error::Kind::internal,
                "the kernel expected the attribute '" + std::string(name) +
                    "', but the call has none of that name. This is a bug in Tenon: report it.");
  }
  return found->second;
}

}  // namespace tenon
