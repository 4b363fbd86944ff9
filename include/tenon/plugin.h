/* The interface between Tenon and a shared library of ops. Such a plug-in links nothing of Tenon's:
 * it defines tenon_plugin_entry, and reaches the host through the structs that it is handed.
 *
 * A plug-in is never unloaded. Its functions may be called from many threads at once, and let no
 * exception escape. */
#ifndef TENON_PLUGIN_H_
#define TENON_PLUGIN_H_

#include <tenon/tenon.h>

#define TENON_PLUGIN_ABI 1
#define TENON_MAX_RANK 32

#ifdef __cplusplus
extern "C" {
#endif

/* A size in a shape rule. It may stand for a symbol, such as the batch, so its value cannot be
 * read: copy it, or give it to the rule's functions. */
typedef struct {
  int64_t handle;
} tenon_size;

typedef struct {
  DLDataType dtype;
  int32_t ndim;
  tenon_size sizes[TENON_MAX_RANK];
} tenon_shape;

/* The kinds of attribute, each with the fields that hold its value. */
enum {
  TENON_INTEGER = 0,  /* integer */
  TENON_REAL = 1,     /* real */
  TENON_TEXT = 2,     /* text */
  TENON_INTEGERS = 3, /* integers, count */
  TENON_REALS = 4,    /* reals, count */
  TENON_SIZE = 5      /* integer, but size in a shape rule: it may follow a symbol */
};

/* In an op's table, an attribute with its default. In a rule or a call, with its value. A file
 * that lacks an attribute gets the default, so never change one. */
typedef struct {
  const char* name;
  int32_t kind;
  /* Nonzero if it has no default. */
  int32_t required;
  int64_t integer;
  double real;
  const char* text;
  const int64_t* integers;
  const double* reals;
  int64_t count;
  tenon_size size;
} tenon_attribute;

/* What a shape rule works on. The arrays are in the order of the op's table. A failure sticks:
 * after one, the functions do nothing, and the op fails whatever the rule returns. */
typedef struct tenon_rule tenon_rule;
struct tenon_rule {
  const tenon_shape* inputs;
  const tenon_attribute* attributes;
  /* The rule fills these. */
  tenon_shape* outputs;

  tenon_size (*constant)(tenon_rule* rule, int64_t value);
  tenon_size (*add)(tenon_rule* rule, tenon_size a, tenon_size b);
  tenon_size (*subtract)(tenon_rule* rule, tenon_size a, tenon_size b);
  tenon_size (*multiply)(tenon_rule* rule, tenon_size a, tenon_size b);
  tenon_size (*floor_divide)(tenon_rule* rule, tenon_size a, tenon_size b);
  tenon_size (*minimum)(tenon_rule* rule, tenon_size a, tenon_size b);
  tenon_size (*maximum)(tenon_rule* rule, tenon_size a, tenon_size b);
  /* These fail unless a == b, or a >= b. `what` names `a` in the message. For symbols they record
   * a guard, which each run checks. */
  int (*require_equal)(tenon_rule* rule, tenon_size a, tenon_size b, const char* what);
  int (*require_at_least)(tenon_rule* rule, tenon_size a, tenon_size b, const char* what);
  /* Returns `code`: TENON_ERROR_SHAPE, _DTYPE or _ARGUMENT. The message is formed as by printf. */
  int (*fail)(tenon_rule* rule, int code, const char* format, ...);
};

/* One run of a kernel, on shapes that its rule has accepted. Tensors are row-major, with strides
 * and no byte_offset. Outputs overlap nothing and are not cleared. Some tensors may be empty, but
 * never all the outputs. */
typedef struct tenon_call tenon_call;
struct tenon_call {
  const DLTensor* inputs;
  const tenon_attribute* attributes;
  const DLTensor* outputs;
  /* The bytes that the op's scratch_bytes asked for, aligned to 64 and not cleared. */
  void* scratch;
  int32_t threads;

  /* Splits [0, count) into at most `threads` ranges of at least `grain`, and runs `body` on each.
   * Each range has its own `worker`, below `threads`. Returns nonzero if the call has failed. */
  int (*parallel_for)(const tenon_call* call, int64_t count, int64_t grain,
                      void (*body)(void* data, int64_t begin, int64_t end, int32_t worker),
                      void* data);
  /* out = a b, for float32 or float64 matrices. `a` and `b` may have any strides. `out` is
   * row-major and overlaps neither. Within a `body`, it stays on that thread. */
  int (*matmul)(const tenon_call* call, const DLTensor* a, const DLTensor* b, const DLTensor* out);
  /* Fails the call, from any of its threads, and returns TENON_ERROR_RUN. The first message, formed
   * as by printf, reaches the user. */
  int (*fail)(const tenon_call* call, const char* format, ...);
};

/* Names are C identifiers that start with a letter. Inputs and attributes cannot be named "out" or
 * as a keyword of Python. In a list of names, spaces part them. */
typedef struct tenon_op {
  const char* name;
  /* From 1. Raise it when the op gains an attribute: an older plug-in then refuses newer files. */
  int32_t version;
  const char* inputs;
  const char* outputs;
  const tenon_attribute* attributes;
  int32_t attribute_count;

  int (*shape)(tenon_rule* rule);
  int (*kernel)(const tenon_call* call);

  /* The fields from here on may be NULL. */

  /* The simplest code for the same results, with which `verify` compares `kernel`. */
  int (*plain_kernel)(const tenon_call* call);
  /* The scratch that `kernel` needs. The call has shapes, attributes and threads, and no more. */
  int64_t (*scratch_bytes)(const tenon_call* call);

  /* The op of this plug-in that computes the gradient. It may have a gradient of its own. Where it
   * has an attribute of the same name as this op, it gets the same value. */
  const char* gradient;
  /* For each of its inputs, what it is given: an input or an output of this op, or "grad:y" for the
   * gradient that arrives at the output y. */
  const char* gradient_inputs;
  /* For each of its outputs, the input of this op whose gradient that is, or "-" for none. An input
   * that is not listed, and an output whose "grad:" is not, count as constants. */
  const char* gradient_outputs;
} tenon_op;

typedef struct {
  /* TENON_PLUGIN_ABI. It comes first in every version. */
  int32_t abi;
  const char* name;
  const tenon_op* ops;
  int32_t op_count;
} tenon_plugin;

/* A plug-in defines this. The table, and all that it points to, must never change. */
TENON_EXPORT const tenon_plugin* tenon_plugin_entry(void);

#ifdef __cplusplus
}
#endif

#endif /* TENON_PLUGIN_H_ */
