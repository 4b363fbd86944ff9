#pragma once

#include <string>
#include <string_view>

#include "kernel/signature.h"

struct tenon_op;

namespace tenon {

// An op of a loaded plug-in. It lives as long as the process, and the native registry has its
// kernel under `name`. Unlike the others, that kernel takes empty operands.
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

// Loads a plug-in unless it is loaded, and returns its ops. It adds all of them, or throws `Error`
// and adds none. `taken` has names that no op may have, besides those that the runtime knows.
std::vector<const PluginOp*> load_plugin(const std::string& path,
                                         std::vector<std::string> taken = {});

// Loads the plug-in of this name if Tenon ships one, as lib/libtenon_NAME.so.
void load_bundled_plugin(const std::string& name);

}  // namespace tenon
