#pragma once

#include <optional>

#include "kernel/signature.h"

namespace tenon {

struct View {
  Layout layout;
  // In bytes, from the operand's element zero.
  int64_t offset = 0;
};

bool is_view(std::string_view op);

// The shape check of every view. Throws `ValidationError`.
void check_view(const Signature& signature);

// Where the output of a checked view lies. Nothing if it is a reshape that strides cannot express.
std::optional<View> view_of(const Signature& signature);

}  // namespace tenon
