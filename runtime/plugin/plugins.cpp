#include "plugin/plugins.h"

#include <dlfcn.h>

#include <algorithm>
#include <filesystem>
#include <memory>

#include "kernel/fallback.h"
#include "kernel/schema.h"
#include "plugin/call.h"
#include "plugin/rule.h"
#include "plugin/table.h"

namespace tenon {
namespace {

struct Loaded {
  ForkSafeMutex mutex;
  std::map<std::string, PluginOp, std::less<>> ops;
  // The path of each plug-in, by its name.
  std::map<std::string, std::string> paths;
};

Loaded& loaded() {
  static auto* all = new Loaded;
  return *all;
}

// Found as the library loads, since its path may be relative to a folder that is later left.
const std::filesystem::path own_folder = [] {
  Dl_info own{};
  dladdr(reinterpret_cast<void*>(&loaded), &own);
  std::error_code error;
  return std::filesystem::canonical(own.dli_fname ? own.dli_fname : "", error).parent_path();
}();

[[noreturn]] void refuse(const std::string& message) { throw Error(Error::Kind::plugin, message); }

using Library = std::unique_ptr<void, int (*)(void*)>;

Library open(const std::string& path) {
  // Given a bare name, dlopen would search the system's folders.
  const std::string file = path.find('/') == std::string::npos ? "./" + path : path;
  std::error_code error;
  if (!std::filesystem::is_regular_file(file, error))
    refuse("there is no such file. Check the path.");
  // dlopen knows a library by its path, and a relative one changes its meaning with the folder.
  Library library(dlopen(std::filesystem::absolute(file).c_str(), RTLD_NOW | RTLD_LOCAL), dlclose);
  if (!library) {
    refuse(std::string("it cannot be loaded (") + dlerror() +
           "). Give a shared library that was built for this machine.");
  }
  return library;
}

const tenon_plugin& table_of(const Library& library) {
  const std::string wanted = "this Tenon takes version " + std::to_string(TENON_PLUGIN_ABI) +
                             ". Build it against this Tenon's <tenon/plugin.h>.";
  const auto entry =
      reinterpret_cast<decltype(&tenon_plugin_entry)>(dlsym(library.get(), "tenon_plugin_entry"));
  if (!entry) refuse("it has no entry point tenon_plugin_entry, so no ABI version, and " + wanted);
  const tenon_plugin* table = entry();
  if (!table) refuse("its entry point gives no table, so no ABI version, and " + wanted);
  if (table->abi != TENON_PLUGIN_ABI) {
    refuse("it has plug-in ABI version " + std::to_string(table->abi) + ", but " + wanted);
  }
  check_table(*table);
  return *table;
}

void check_names(const tenon_plugin& table, const std::vector<std::string>& taken) {
  for (const tenon_op& op : std::span(table.ops, table.op_count)) {
    const std::string start = std::string("its op ") + op.name + " has the name of one ";
    if (const auto other = loaded().ops.find(op.name); other != loaded().ops.end()) {
      const std::string& plugin = other->second.plugin;
      refuse(start + "in the plug-in " + plugin + ", from " + loaded().paths[plugin] +
             ". Load one of the two, or rename the op.");
    }
    if (std::ranges::count(taken, op.name)) refuse(start + "that Tenon has. Rename the op.");
  }
  if (const auto other = loaded().paths.find(table.name); other != loaded().paths.end()) {
    refuse("a plug-in named " + other->first + " was loaded from " + other->second +
           ". Load one of the two, or rename it.");
  }
}

Kernel prepare(const Signature& signature) {
  const PluginOp* op = find_plugin_op(signature.op);
  return op ? plugin_kernel(*op->table, signature) : decline("no kernel for this op");
}

std::vector<const PluginOp*> add(const tenon_plugin& table, const std::string& path,
                                 const std::vector<std::string>& taken) {
  const std::lock_guard lock(loaded().mutex);
  const auto first = loaded().ops.find(table.ops->name);
  if (first == loaded().ops.end() || first->second.table != table.ops) check_names(table, taken);
  loaded().paths.try_emplace(table.name, path);
  std::vector<const PluginOp*> ops;
  for (const tenon_op& op : std::span(table.ops, table.op_count)) {
    const PluginOp entry{op.name, table.name, op.version, &op};
    ops.push_back(&loaded().ops.try_emplace(op.name, entry).first->second);
  }
  native_fallback = prepare;
  return ops;
}

std::string describe(const std::vector<Layout>& layouts) {
  std::string text;
  for (const Layout& layout : layouts) {
    text += (text.empty() ? "" : " and ") + std::string(name_of(layout.dtype)) + " (";
    for (int axis = 0; axis < layout.rank(); ++axis) {
      text += (axis ? ", " : "") + std::to_string(layout.shape[axis]);
    }
    text += ")";
  }
  return text;
}

}  // namespace

void PluginOp::check(const Signature& signature) const {
  const std::vector<Layout> outputs = apply_rule(*table, signature);
  const auto agree = [](auto& a, auto& b) { return a.dtype == b.dtype && a.shape == b.shape; };
  if (std::ranges::equal(outputs, signature.outputs, agree)) return;
  refuse("the plug-in " + plugin + " gives " + describe(outputs) + ", where the graph has " +
         describe(signature.outputs) + ". Export the model again with this plug-in.");
}

const PluginOp* find_plugin_op(std::string_view name) {
  const std::lock_guard lock(loaded().mutex);
  const auto found = loaded().ops.find(name);
  return found == loaded().ops.end() ? nullptr : &found->second;
}

std::vector<const PluginOp*> load_plugin(const std::string& path, std::vector<std::string> taken) {
  for (const OpSchema& schema : op_schemas()) taken.emplace_back(schema.name);
  try {
    Library library = open(path);
    const auto ops = add(table_of(library), path, taken);
    library.release();
    return ops;
  } catch (const Error& error) {
    refuse(path + ": " + error.what());
  }
}

void load_bundled_plugin(const std::string& name) {
  // The name comes from a model file, which must not choose a path.
  const bool is_word = std::ranges::all_of(name, [](char c) { return c >= 'a' && c <= 'z'; });
  if (!is_word || own_folder.empty()) return;
  // libtenon lies in lib, and the Python module beside that folder.
  for (const auto& folder : {own_folder, own_folder / "lib"}) {
    const auto file = folder / ("libtenon_" + name + ".so");
    if (std::error_code error; std::filesystem::is_regular_file(file, error)) load_plugin(file);
  }
}

}  // namespace tenon
