#include "plan/checks.h"

#include <algorithm>

#include "format/json.h"
#include "plan/rules.h"
#include "plugin/plugins.h"

namespace tenon {
namespace {

constexpr int64_t kBuiltInVersion = 1;

void check_version(const std::string& op, int64_t needed, int64_t known, const std::string& owner) {
  if (needed <= known) return;
  throw Error(Error::Kind::model_file, "version " + std::to_string(needed) + " of the op '" + op +
                                           "' is newer than " + owner + " has (up to " +
                                           std::to_string(known) + "). Upgrade it.");
}

void check_op(const Graph& graph, const std::string& op, int64_t version) {
  const auto plugin = graph.plugins.find(op);
  if (plugin == graph.plugins.end()) {
    if (find_rule(op)) return check_version(op, version, kBuiltInVersion, "this Tenon");
    throw Error(Error::Kind::model_file,
                "the op '" + op + "' is not one of this Tenon's. Upgrade Tenon.");
  }
  if (find_rule(op)) throw damaged("it expects Tenon's own op '" + op + "' from a plug-in");
  if (!find_plugin_op(op)) load_bundled_plugin(plugin->second);
  const PluginOp* loaded = find_plugin_op(op);
  if (!loaded || loaded->plugin != plugin->second) {
    throw Error(Error::Kind::plugin,
                "the op '" + op + "' needs the plug-in '" + plugin->second +
                    "', which is not loaded. Load its library first: with tenon.load_plugin() in "
                    "Python, tenon_load_plugin() in C, or --plugin on the command line.");
  }
  check_version(op, version, loaded->version, "the plug-in '" + loaded->plugin + "'");
}

void check_writes(const Node& node, Origin origin) {
  const Rule* rule = find_rule(node.op);
  const Writes writes = rule ? rule->writes : Writes::nothing;
  if (origin == Origin::file && writes == Writes::its_state) {
    throw damaged("a file cannot hold the op '" + node.op + "'");
  }
  if (node.overwrites.empty()) return;
  const bool is_allowed = writes == Writes::first_operand
                              ? node.overwrites == std::vector<size_t>{0}
                              : writes != Writes::nothing && origin == Origin::process;
  if (!is_allowed) throw damaged("the op '" + node.op + "' cannot overwrite that operand");
}

std::string describe(const std::vector<Layout>& layouts) {
  std::string text;
  for (const Layout& layout : layouts) {
    text += (text.empty() ? "" : " and ") + std::string(name_of(layout.dtype)) + " " +
            shape_text(layout.shape);
  }
  return text.empty() ? "nothing" : text;
}

}  // namespace

void check_ops(const Graph& graph, Origin origin) {
  for (const auto& [op, version] : graph.versions) check_op(graph, op, version);
  for (const Node& node : graph.nodes) check_writes(node, origin);
  if (origin == Origin::file && !graph.updates.empty()) {
    throw damaged("a file cannot update its inputs");
  }
}

void check_node(Signature& signature, const Sizes& sizes) {
  const Rule* rule = find_rule(signature.op);
  if (!rule) return find_plugin_op(signature.op)->check(signature);
  try {
    rule->apply(signature);
  } catch (const Breach& breach) {
    throw sizes.misfit(signature.op + " from " + describe(signature.inputs) + " to " +
                       describe(signature.outputs) + " needs " + breach.need);
  }
}

}  // namespace tenon
