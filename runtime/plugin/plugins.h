// Loads plug-ins, and keeps the process-wide table of their ops.
#pragma once

#include <string>
#include <string_view>

#include "kernel/signature.h"

struct tenon_op;

namespace tenon {

// An op of a loaded plug-in. It lives as long as the process, and the native registry finds its
// kernel under `name`. Unlike built-in kernels, that kernel takes empty operands.
struct PluginOp {
  std::string name;
  // The name of the plug-in that supplies it.
  std::string plugin;
  int version;
  const tenon_op* table;

  // Throws `Error` unless the shape rule accepts the inputs and attributes, and gives these
  // outputs.
  void check(const Signature& signature) const;
};

// Returns the name that a plug-in's op has in graphs: its own, or "custom.NAME" if a built-in op
// has the same one. A plug-in therefore keeps working when a release adds an op of its name.
std::string plugin_op_name(const std::string& name);

// Returns null unless a loaded plug-in has an op of this name.
const PluginOp* find_plugin_op(std::string_view name);

// Loads a plug-in if it is not yet loaded, and returns its ops. Either all of the ops are added, or
// none is and `Error` is thrown. `taken` lists the names of the custom ops written in Python.
std::vector<const PluginOp*> load_plugin(const std::string& path,
                                         const std::vector<std::string>& taken = {});

// Loads the plug-in of this name if Tenon ships one, as lib/libtenon_NAME.so.
void load_bundled_plugin(const std::string& name);

}  // namespace tenon
