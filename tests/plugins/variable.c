/* A plug-in with two ops that return `fill`. Tests change its table through macros, to valid and
 * invalid values. */
#include <tenon/plugin.h>

#ifndef ABI
#define ABI TENON_PLUGIN_ABI
#endif
#ifndef NAME
#define NAME "variable"
#endif
#ifndef ENTRY
#define ENTRY tenon_plugin_entry
#endif
#ifndef SECOND
#define SECOND .version = 1
#endif

static int shape(tenon_rule* rule) {
  rule->outputs[0] = (tenon_shape){{kDLFloat, 64, 1}, 0, {{0}}};
  return TENON_OK;
}

static int kernel(const tenon_call* call) {
  *(double*)call->outputs[0].data = call->attributes[0].real + call->attributes[1].real;
  return TENON_OK;
}

static const tenon_attribute attributes[] = {{"fill", TENON_REAL, .real = 1},
                                             {"more", TENON_REAL, .real = 0}};

#pragma GCC diagnostic ignored "-Woverride-init"
static const tenon_op ops[] = {
    {NAME "_first", 1, "x", "y", attributes, 2, shape, .kernel = kernel},
    {NAME "_second", 1, "x", "y", attributes, 2, shape, kernel, SECOND},
};

const tenon_plugin* ENTRY(void) {
  static const tenon_plugin plugin = {ABI, NAME, ops, 2};
  return &plugin;
}
