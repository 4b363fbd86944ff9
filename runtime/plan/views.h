// Views run no kernel: the planner turns them into strides and an offset.
#pragma once

#include <optional>

#include "kernel/signature.h"

namespace tenon {

struct ViewLayout {
  Layout layout;
  // The offset in bytes from the input's element zero.
  int64_t offset = 0;
};

bool is_view(std::string_view op);

// The shape check of every view. Throws `ValidationError`.
void check_view(const Signature& signature);

// Returns the layout and offset of a validated view's output, or nothing for a reshape that strides
// cannot express.
std::optional<ViewLayout> view_of(const Signature& signature);

}  // namespace tenon
