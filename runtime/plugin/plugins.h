#pragma once

#include <string>
#include <string_view>

#include "kernel/signature.h"

struct tenon_op;

namespace tenon {

// An op of a loaded plug-in. It lives as long as the process, and its kernel is in the native
// registry under `name`.
struct PluginOp {
  std::string name;
  // The name of the plug-in that supplies it.
  std::string plugin;
  int version;
  const tenon_op* table;

  // Throws `Error` unless the operands, attributes and outputs are what its shape rule gives.
  void check(const Signature& signature) const;
};

// Null unless a loaded plug-in has an op of that name.
const PluginOp* find_plugin_op(std::string_view name);

}  // namespace tenon
