#include "plugin/plugins.h"

#include <dlfcn.h>

#include <algorithm>
#include <filesystem>
#include <memory>

#include "kernel/fallback.h"
#include "kernel/schema.h"
#include "plugin/kernel_call.h"
#include "plugin/shape_rule.h"
#include "plugin/table_validation.h"

namespace tenon {
namespace {

struct LoadedPlugins {
  ForkSafeMutex mutex;
  std::map<std::string, PluginOp, std::less<>> ops;
  // The path of each plug-in, by its name.
  std::map<std::string, std::string> paths;
};

LoadedPlugins& loaded() {
  static auto* all = new LoadedPlugins;
  return *all;
}

// The folder of this library. It is resolved at load time, because the library's path may be
// relative to a working directory that later changes.
const std::filesystem::path library_folder = [] {
  Dl_info own{};
  dladdr(reinterpret_cast<void*>(&loaded), &own);
  std::error_code error;
  return std::filesystem::canonical(own.dli_fname ? own.dli_fname : "", error).parent_path();
}();

[[noreturn]] void fail(const std::string& message) { throw Error(Error::Kind::plugin, message); }

using Library = std::unique_ptr<void, int (*)(void*)>;

Library open_library(const std::string& path) {
  // Given a name without a slash, dlopen would search the system's library folders.
  const std::string file = path.find('/') == std::string::npos ? "./" + path : path;
  std::error_code error;
  if (!std::filesystem::is_regular_file(file, error)) {
    fail("there is no such file. Check the path.");
  }
  // dlopen caches libraries by path, and a relative path changes its meaning with the working
  // directory.
  Library library(dlopen(std::filesystem::absolute(file).c_str(), RTLD_NOW | RTLD_LOCAL), dlclose);
  if (!library) {
    fail(std::string("it cannot be loaded (") + dlerror() +
         "). Give a shared library that was built for this machine.");
  }
  return library;
}

const tenon_plugin& read_table(const Library& library) {
  const std::string advice = "this Tenon takes version " + std::to_string(TENON_PLUGIN_ABI) +
                             ". Build it against this Tenon's <tenon/plugin.h>.";
  const auto entry =
      reinterpret_cast<decltype(&tenon_plugin_entry)>(dlsym(library.get(), "tenon_plugin_entry"));
  if (!entry)
    fail("it has no entry point tenon_plugin_entry, so its ABI version is unknown, and " + advice);
  const tenon_plugin* table = entry();
  if (!table) fail("its entry point returned NULL, so its ABI version is unknown, and " + advice);
  if (table->abi != TENON_PLUGIN_ABI) {
    fail("it has plug-in ABI version " + std::to_string(table->abi) + ", but " + advice);
  }
  check_table(*table);
  return *table;
}

void check_names(const tenon_plugin& table, const std::vector<std::string>& taken) {
  for (const tenon_op& op : std::span(table.ops, table.op_count)) {
    const std::string prefix = std::string("its op ") + op.name + " has the name of an op ";
    const std::string name = plugin_op_name(op.name);
    if (const auto other = loaded().ops.find(name); other != loaded().ops.end()) {
      const std::string& plugin = other->second.plugin;
      fail(prefix + "in the plug-in " + plugin + ", from " + loaded().paths[plugin] +
           ". Load one of the two, or rename the op.");
    }
    if (std::ranges::count(taken, name)) fail(prefix + "written in Python. Rename one of the two.");
  }
  if (const auto other = loaded().paths.find(table.name); other != loaded().paths.end()) {
    fail("a plug-in named " + other->first + " was loaded from " + other->second +
         ". Load one of the two, or rename it.");
  }
}

Kernel prepare(const Signature& signature) {
  const PluginOp* op = find_plugin_op(signature.op);
  return op ? plugin_kernel(*op->table, signature) : decline("no kernel for this op");
}

std::vector<const PluginOp*> register_ops(const tenon_plugin& table, const std::string& path,
                                          const std::vector<std::string>& taken) {
  const std::lock_guard lock(loaded().mutex);
  const auto first = loaded().ops.find(plugin_op_name(table.ops->name));
  const bool is_loaded = first != loaded().ops.end() && first->second.table == table.ops;
  if (!is_loaded) check_names(table, taken);
  loaded().paths.try_emplace(table.name, path);
  std::vector<const PluginOp*> ops;
  for (const tenon_op& op : std::span(table.ops, table.op_count)) {
    const PluginOp entry{plugin_op_name(op.name), table.name, op.version, &op};
    ops.push_back(&loaded().ops.try_emplace(entry.name, entry).first->second);
  }
  native_fallback = prepare;
  return ops;
}

}  // namespace

void PluginOp::check(const Signature& signature) const {
  const std::vector<Layout> outputs = run_shape_rule(*table, signature);
  const auto agree = [](auto& a, auto& b) { return a.dtype == b.dtype && a.shape == b.shape; };
  if (std::ranges::equal(outputs, signature.outputs, agree)) return;
  fail("the plug-in " + plugin + " gives " + tensors_text(outputs) + ", where the graph has " +
       tensors_text(signature.outputs) + ". Export the model again with this plug-in.");
}

std::string plugin_op_name(const std::string& name) {
  return find_schema(name) ? "custom." + name : name;
}

const PluginOp* find_plugin_op(std::string_view name) {
  const std::lock_guard lock(loaded().mutex);
  const auto found = loaded().ops.find(name);
  return found == loaded().ops.end() ? nullptr : &found->second;
}

std::vector<const PluginOp*> load_plugin(const std::string& path,
                                         const std::vector<std::string>& taken) {
  try {
    Library library = open_library(path);
    const auto ops = register_ops(read_table(library), path, taken);
    library.release();
    return ops;
  } catch (const Error& error) {
    fail(path + ": " + error.what());
  }
}

void load_bundled_plugin(const std::string& name) {
  // The name comes from a model file, which must not choose a path.
  const bool is_word = std::ranges::all_of(name, [](char c) { return c >= 'a' && c <= 'z'; });
  if (!is_word || library_folder.empty()) return;
  // libtenon is in the folder lib, and the Python module is in that folder's parent.
  for (const auto& folder : {library_folder, library_folder / "lib"}) {
    const auto file = folder / ("libtenon_" + name + ".so");
    if (std::error_code error; std::filesystem::is_regular_file(file, error)) load_plugin(file);
  }
}

}  // namespace tenon
