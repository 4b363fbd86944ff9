/* These ops together exercise the whole plug-in interface. All take float64, except `drifts`. */
#include <string.h>
#include <tenon/plugin.h>

#define IN(i) ((const double*)call->inputs[i].data)
#define OUT(i) ((double*)call->outputs[i].data)

static int check_matrices(tenon_rule* rule, int count) {
  for (int i = 0; i < count; ++i) {
    const tenon_shape* x = &rule->inputs[i];
    if (x->dtype.code != kDLFloat || x->dtype.bits != 64) {
      return rule->fail(rule, TENON_ERROR_DTYPE, "operand %d is not float64.", i);
    }
    if (x->ndim != 2) return rule->fail(rule, TENON_ERROR_SHAPE, "it has %d axes.", x->ndim);
  }
  rule->outputs[0] = rule->inputs[0];
  return TENON_OK;
}

static int64_t numel(const DLTensor* x) { return x->shape[0] * x->shape[1]; }

/* stack_copies and add_copies are each other's gradient. */

static const tenon_attribute times = {.name = "times", .kind = TENON_INTEGER, .integer = 2};

static int stack_shape(tenon_rule* rule) {
  const tenon_size count = rule->constant(rule, rule->attributes[0].integer);
  if (check_matrices(rule, 1) ||
      rule->require_at_least(rule, count, rule->constant(rule, 1), "times")) {
    return 1;
  }
  rule->outputs[0].sizes[0] = rule->multiply(rule, rule->inputs[0].sizes[0], count);
  return TENON_OK;
}

static int stack_copies(const tenon_call* call) {
  const int64_t count = numel(call->inputs);
  for (int64_t i = 0; i < numel(call->outputs); ++i) OUT(0)[i] = IN(0)[i % count];
  return TENON_OK;
}

static int add_shape(tenon_rule* rule) {
  if (check_matrices(rule, 1)) return 1;
  const tenon_size count = rule->constant(rule, rule->attributes[0].integer);
  const tenon_size rows = rule->inputs[0].sizes[0], each = rule->floor_divide(rule, rows, count);
  rule->outputs[0].sizes[0] = each;
  return rule->require_equal(rule, rows, rule->multiply(rule, each, count), "the row count");
}

static int add_copies(const tenon_call* call) {
  const int64_t count = numel(call->outputs);
  memset(OUT(0), 0, (size_t)count * sizeof(double));
  for (int64_t i = 0; i < numel(call->inputs); ++i) OUT(0)[i % count] += IN(0)[i];
  return TENON_OK;
}

/* `head` returns the first `rows` + 1 rows of its input, but never the last row. */

static const tenon_attribute rows = {.name = "rows", .kind = TENON_SIZE, .required = 1};

static int head_shape(tenon_rule* rule) {
  if (check_matrices(rule, 1)) return 1;
  const tenon_size one = rule->constant(rule, 1);
  const tenon_size kept = rule->minimum(rule, rule->add(rule, rule->attributes[0].size, one),
                                        rule->subtract(rule, rule->inputs[0].sizes[0], one));
  rule->outputs[0].sizes[0] = rule->maximum(rule, kept, rule->constant(rule, 0));
  return TENON_OK;
}

static int head(const tenon_call* call) {
  memcpy(OUT(0), IN(0), (size_t)numel(call->outputs) * sizeof(double));
  return TENON_OK;
}

/* `project` computes a @ b.T twice, in parallel into scratch and then in one call, and returns the
 * mean of the two. */

static int project_shape(tenon_rule* rule) {
  if (check_matrices(rule, 2)) return 1;
  rule->outputs[0].sizes[1] = rule->inputs[1].sizes[0];
  return rule->require_equal(rule, rule->inputs[1].sizes[1], rule->inputs[0].sizes[1], "b's width");
}

static int64_t project_scratch(const tenon_call* call) { return numel(call->outputs) * 8; }

static int project_rows(const tenon_call* call, int64_t begin, int64_t end, double* result) {
  const int64_t columns = call->inputs[1].shape[0], depth = call->inputs[1].shape[1];
  int64_t shapes[3][2] = {{end - begin, depth}, {depth, columns}, {end - begin, columns}};
  int64_t strides[] = {1, depth};
  DLTensor a = call->inputs[0], b = call->inputs[1], out = call->outputs[0];
  a.shape = shapes[0], a.byte_offset = (uint64_t)(begin * depth * 8);
  b.shape = shapes[1], b.strides = strides;
  out.shape = shapes[2], out.data = result + begin * columns;
  return call->matmul(call, &a, &b, &out);
}

static void project_range(void* data, int64_t begin, int64_t end, int32_t worker) {
  const tenon_call* call = data;
  if (worker >= call->threads) call->fail(call, "worker %d is out of range.", worker);
  project_rows(call, begin, end, call->scratch);
}

static int project(const tenon_call* call) {
  const int64_t count = call->inputs[0].shape[0];
  if (call->parallel_for(call, count, 1, project_range, (void*)call)) return 1;
  if (project_rows(call, 0, count, OUT(0))) return 1;
  for (int64_t i = 0; i < numel(call->outputs); ++i) {
    OUT(0)[i] = (OUT(0)[i] + ((const double*)call->scratch)[i]) / 2;
  }
  return TENON_OK;
}

/* `parts` has three outputs: whether x is negative, its magnitude, and 2 * x. */

static int parts_shape(tenon_rule* rule) {
  if (check_matrices(rule, 1)) return 1;
  rule->outputs[1] = rule->outputs[2] = rule->inputs[0];
  rule->outputs[0].dtype = (DLDataType){kDLInt, 32, 1};
  return TENON_OK;
}

static int parts(const tenon_call* call) {
  for (int64_t i = 0; i < numel(call->inputs); ++i) {
    ((int32_t*)call->outputs[0].data)[i] = IN(0)[i] < 0;
    OUT(1)[i] = IN(0)[i] < 0 ? -IN(0)[i] : IN(0)[i];
    OUT(2)[i] = 2 * IN(0)[i];
  }
  return TENON_OK;
}

static int parts_gradient_shape(tenon_rule* rule) { return check_matrices(rule, 2); }

static int parts_gradient(const tenon_call* call) {
  const int32_t* negative = call->inputs[2].data;
  for (int64_t i = 0; i < numel(call->inputs); ++i) {
    OUT(0)[i] = (negative[i] ? -IN(0)[i] : IN(0)[i]) + 2 * IN(1)[i];
  }
  return TENON_OK;
}

/* `never_negative` copies x, and fails if an element is negative. */

static int one_matrix(tenon_rule* rule) { return check_matrices(rule, 1); }

static void check_range(void* data, int64_t begin, int64_t end, int32_t worker) {
  const tenon_call* call = data;
  (void)worker;
  for (int64_t i = begin; i < end; ++i) {
    if (IN(0)[i] < 0) call->fail(call, "element %d is %g. Give none below 0.", (int)i, IN(0)[i]);
    OUT(0)[i] = IN(0)[i];
  }
}

static int positive(const tenon_call* call) {
  call->parallel_for(call, numel(call->inputs), 1, check_range, (void*)call);
  return IN(0)[0] == 13 ? 13 : TENON_OK;
}

/* `drifts` copies a float32 x. Its kernel wrongly adds `by` to the first element, unlike its plain
 * kernel. */

static const tenon_attribute by = {.name = "by", .kind = TENON_REAL};

static int drifts_shape(tenon_rule* rule) {
  rule->outputs[0] = rule->inputs[0];
  return rule->inputs[0].dtype.bits == 32 ? 0 : rule->fail(rule, TENON_ERROR_DTYPE, "not float32.");
}

static int plain_drifts(const tenon_call* call) {
  memcpy(call->outputs[0].data, call->inputs[0].data, (size_t)numel(call->inputs) * 4);
  return TENON_OK;
}

static int drifts(const tenon_call* call) {
  plain_drifts(call);
  *(float*)call->outputs[0].data += (float)call->attributes[0].real;
  return TENON_OK;
}

/* `echo` returns the length of `word`, followed by `counts` and `weights`. */

static const int64_t counts[] = {4, 5};
static const tenon_attribute listed[] = {
    {.name = "word", .kind = TENON_TEXT, .text = "abc"},
    {.name = "counts", .kind = TENON_INTEGERS, .integers = counts, .count = 2},
    {.name = "weights", .kind = TENON_REALS},
};

static int echo_shape(tenon_rule* rule) {
  const int64_t length = 1 + rule->attributes[1].count + rule->attributes[2].count;
  rule->outputs[0] = (tenon_shape){{kDLFloat, 64, 1}, 1, {rule->constant(rule, length)}};
  return TENON_OK;
}

static int echo(const tenon_call* call) {
  const tenon_attribute* given = call->attributes;
  double* next = OUT(0);
  *next++ = (double)strlen(given[0].text);
  for (int i = 0; i < given[1].count; ++i) *next++ = (double)given[1].integers[i];
  for (int i = 0; i < given[2].count; ++i) *next++ = given[2].reals[i];
  return TENON_OK;
}

static const tenon_op ops[] = {
    {"stack_copies", 1, "x", "y", &times, 1, stack_shape, stack_copies, .gradient = "add_copies",
     "grad:y", "x"},
    {"add_copies", 1, "x", "y", &times, 1, add_shape, add_copies, .gradient = "stack_copies",
     "grad:y", "x"},
    {"head", 3, "x", "y", &rows, 1, head_shape, .kernel = head},
    {"project", 1, "a b", "y", NULL, 0, project_shape, project, .scratch_bytes = project_scratch},
    {"parts", 1, "x", "negative size twice", NULL, 0, parts_shape, parts,
     .gradient = "parts_gradient", "grad:size grad:twice negative", "x"},
    {"parts_gradient", 1, "a b negative", "y", NULL, 0, parts_gradient_shape,
     .kernel = parts_gradient},
    {"never_negative", 1, "x", "y", NULL, 0, one_matrix, .kernel = positive},
    {"drifts", 1, "x", "y", &by, 1, drifts_shape, drifts, .plain_kernel = plain_drifts},
    {"echo", 1, "x", "y", listed, 3, echo_shape, .kernel = echo},
};

const tenon_plugin* tenon_plugin_entry(void) {
  static const tenon_plugin plugin = {TENON_PLUGIN_ABI, "samples", ops, sizeof ops / sizeof *ops};
  return &plugin;
}
