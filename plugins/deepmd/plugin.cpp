#include <vector>

#include "ops.h"

const tenon_plugin* tenon_plugin_entry() {
  using namespace deepmd;
  static const tenon_plugin plugin = [] {
    // A plug-in's table outlives every static object.
    auto& all = *new std::vector<tenon_op>;
    for (const auto ops :
         {neighbour_ops(), environment_ops(), force_ops(), embedding_ops(), moment_ops()}) {
      all.insert(all.end(), ops.begin(), ops.end());
    }
    return tenon_plugin{TENON_PLUGIN_ABI, "deepmd", all.data(), static_cast<int32_t>(all.size())};
  }();
  return &plugin;
}
