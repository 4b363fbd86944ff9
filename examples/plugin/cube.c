/* A plug-in with one op, cube(x, scale=1.0) = scale * x^3, and its gradient. */
#include <tenon/plugin.h>

static int64_t numel(const DLTensor* x) {
  int64_t count = 1;
  for (int axis = 0; axis < x->ndim; ++axis) count *= x->shape[axis];
  return count;
}

static double get(const DLTensor* x, int64_t i) {
  return x->dtype.bits == 64 ? ((const double*)x->data)[i] : ((const float*)x->data)[i];
}

static void set(const DLTensor* x, int64_t i, double value) {
  if (x->dtype.bits == 64) {
    ((double*)x->data)[i] = value;
  } else {
    ((float*)x->data)[i] = (float)value;
  }
}

static int cube_shape(tenon_rule* rule) {
  const DLDataType dtype = rule->inputs[0].dtype;
  if (dtype.code != kDLFloat || dtype.bits < 32) {
    return rule->fail(rule, TENON_ERROR_DTYPE, "x is not float32 or float64. Convert it.");
  }
  rule->outputs[0] = rule->inputs[0];
  return TENON_OK;
}

static void cube_range(void* data, int64_t begin, int64_t end, int32_t worker) {
  const tenon_call* call = data;
  (void)worker;
  for (int64_t i = begin; i < end; ++i) {
    const double x = get(&call->inputs[0], i);
    set(&call->outputs[0], i, call->attributes[0].real * x * x * x);
  }
}

static int cube(const tenon_call* call) {
  return call->parallel_for(call, numel(&call->inputs[0]), 1 << 14, cube_range, (void*)call);
}

static int plain_cube(const tenon_call* call) {
  cube_range((void*)call, 0, numel(&call->inputs[0]), 0);
  return TENON_OK;
}

/* A model file may pass any tensors, so the shape function checks all that the kernel needs. */
static int gradient_shape(tenon_rule* rule) {
  const tenon_shape *x = &rule->inputs[0], *grad = &rule->inputs[1];
  if (grad->ndim != x->ndim || grad->dtype.code != x->dtype.code ||
      grad->dtype.bits != x->dtype.bits) {
    return rule->fail(rule, TENON_ERROR_SHAPE, "grad must have the rank and the dtype of x.");
  }
  for (int axis = 0; axis < x->ndim; ++axis) {
    rule->require_equal(rule, grad->sizes[axis], x->sizes[axis], "a size of grad");
  }
  return cube_shape(rule);
}

static int cube_gradient(const tenon_call* call) {
  const int64_t count = numel(&call->inputs[0]);
  for (int64_t i = 0; i < count; ++i) {
    const double x = get(&call->inputs[0], i), grad = get(&call->inputs[1], i);
    set(&call->outputs[0], i, 3 * call->attributes[0].real * x * x * grad);
  }
  return TENON_OK;
}

static const tenon_attribute scale = {.name = "scale", .kind = TENON_REAL, .real = 1.0};

static const tenon_op ops[] = {
    {.name = "cube",
     .version = 1,
     .inputs = "x",
     .outputs = "y",
     .attributes = &scale,
     .attribute_count = 1,
     .shape = cube_shape,
     .kernel = cube,
     .plain_kernel = plain_cube,
     .gradient = "cube_gradient",
     .gradient_inputs = "x grad:y",
     .gradient_outputs = "x"},
    {.name = "cube_gradient",
     .version = 1,
     .inputs = "x grad",
     .outputs = "result",
     .attributes = &scale,
     .attribute_count = 1,
     .shape = gradient_shape,
     .kernel = cube_gradient},
};

const tenon_plugin* tenon_plugin_entry(void) {
  static const tenon_plugin plugin = {TENON_PLUGIN_ABI, "cubes", ops, sizeof ops / sizeof *ops};
  return &plugin;
}
