// The plug-in's entry point, which lists all its ops.
#include <vector>

#include "ops.h"

const tenon_plugin* tenon_plugin_entry() {
  using namespace deepmd;
  static const tenon_plugin plugin = [] {
    // The table is never freed, because the host may use it after static objects are destroyed.
    auto& all = *new std::vector<tenon_op>;
    for (const auto ops :
         {neighbour_ops(), environment_ops(), force_ops(), embedding_ops(), angle_ops(),
          spline_ops(), mixed_environment_ops(), mixed_embedding_ops(), symmetric_ops()}) {
      all.insert(all.end(), ops.begin(), ops.end());
    }
    return tenon_plugin{TENON_PLUGIN_ABI, "deepmd", all.data(), static_cast<int32_t>(all.size())};
  }();
  return &plugin;
}
