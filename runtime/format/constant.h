#pragma once

#include <memory>

#include "base/layout.h"
#include "base/storage.h"

namespace tenon {

// A tensor that a model owns and never writes, such as a weight.
struct Constant {
  Layout layout;
  std::shared_ptr<Storage> storage;
  // The address of element zero.
  std::byte* data = nullptr;
};

}  // namespace tenon
