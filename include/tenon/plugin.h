/* The interface between Tenon and a plug-in, which is a shared library of ops. A plug-in does not
 * link against Tenon: it defines tenon_plugin_entry, and calls the host through the structs that it
 * receives.
 *
 * A plug-in is never unloaded. Its functions may be called from many threads at once, and must not
 * let an exception escape. */
#ifndef TENON_PLUGIN_H_
#define TENON_PLUGIN_H_

#include <tenon/tenon.h>

#define TENON_PLUGIN_ABI 1
#define TENON_MAX_RANK 32

#ifdef __cplusplus
extern "C" {
#endif

/* An opaque size in a shape rule. It may be a dynamic dimension, such as the batch size, so its
 * value cannot be read. Copy it, or pass it to the functions of tenon_rule. */
typedef struct {
  int64_t handle;
} tenon_size;

typedef struct {
  DLDataType dtype;
  int32_t ndim;
  tenon_size sizes[TENON_MAX_RANK];
} tenon_shape;

/* The types of attribute, each with the fields of tenon_attribute that hold its value. */
enum {
  TENON_INTEGER = 0,  /* integer */
  TENON_REAL = 1,     /* real */
  TENON_TEXT = 2,     /* text */
  TENON_INTEGERS = 3, /* integers, count */
  TENON_REALS = 4,    /* reals, count */
  TENON_SIZE = 5      /* size in a shape rule, where it may be dynamic; otherwise integer */
};

/* An attribute. In an op's table it holds the default, and in a shape rule or a call it holds the
 * actual value. A file that lacks an attribute gets the default, so never change a default. */
typedef struct {
  const char* name;
  int32_t kind;
  /* Nonzero if the attribute has no default. */
  int32_t required;
  int64_t integer;
  double real;
  const char* text;
  const int64_t* integers;
  const double* reals;
  int64_t count;
  tenon_size size;
} tenon_attribute;

/* The argument of a shape rule, which infers the outputs' dtypes and shapes. The arrays are in the
 * order of the op's table. Errors are sticky: after one, the functions below do nothing, and the op
 * fails whatever the rule returns. */
typedef struct tenon_rule tenon_rule;
struct tenon_rule {
  const tenon_shape* inputs;
  const tenon_attribute* attributes;
  /* The rule must set these. */
  tenon_shape* outputs;

  tenon_size (*constant)(tenon_rule* rule, int64_t value);
  tenon_size (*add)(tenon_rule* rule, tenon_size a, tenon_size b);
  tenon_size (*subtract)(tenon_rule* rule, tenon_size a, tenon_size b);
  tenon_size (*multiply)(tenon_rule* rule, tenon_size a, tenon_size b);
  tenon_size (*floor_divide)(tenon_rule* rule, tenon_size a, tenon_size b);
  tenon_size (*minimum)(tenon_rule* rule, tenon_size a, tenon_size b);
  tenon_size (*maximum)(tenon_rule* rule, tenon_size a, tenon_size b);
  /* These fail unless a == b, or a >= b. `what` names `a` in the error message. For dynamic
   * dimensions they record a guard, which each run checks. */
  int (*require_equal)(tenon_rule* rule, tenon_size a, tenon_size b, const char* what);
  int (*require_at_least)(tenon_rule* rule, tenon_size a, tenon_size b, const char* what);
  /* Reports an error, formatted as by printf, and returns `code`, which is TENON_ERROR_SHAPE,
   * TENON_ERROR_DTYPE or TENON_ERROR_ARGUMENT. */
  int (*fail)(tenon_rule* rule, int code, const char* format, ...);
};

/* The argument of one run of a kernel, on shapes that its rule has accepted. Tensors are row-major,
 * their strides are set, and their byte_offset is 0. Outputs overlap no other tensor and are not
 * initialized. Some tensors may be empty, but never all of the outputs. */
typedef struct tenon_call tenon_call;
struct tenon_call {
  const DLTensor* inputs;
  const tenon_attribute* attributes;
  const DLTensor* outputs;
  /* The memory that the op's scratch_bytes asked for. It is aligned to 64 bytes and not
   * initialized. */
  void* scratch;
  int32_t threads;

  /* Splits [0, count) into at most `threads` ranges of at least `grain` items, and runs `body` on
   * each. Each range has its own `worker` index, below `threads`. Returns nonzero if the call has
   * failed. */
  int (*parallel_for)(const tenon_call* call, int64_t count, int64_t grain,
                      void (*body)(void* data, int64_t begin, int64_t end, int32_t worker),
                      void* data);
  /* Computes out = a @ b for float32 or float64 matrices. `a` and `b` may have any strides. `out`
   * must be row-major and overlap neither. Within the `body` of parallel_for, it runs on the
   * calling thread only. */
  int (*matmul)(const tenon_call* call, const DLTensor* a, const DLTensor* b, const DLTensor* out);
  /* Reports an error, formatted as by printf, from any of the call's threads, and returns
   * TENON_ERROR_RUN. The user sees the first message. */
  int (*fail)(const tenon_call* call, const char* format, ...);
};

/* Describes one op. Names are C identifiers that start with a letter. An input or attribute cannot
 * be named "out" or a Python keyword. Lists of names are separated by spaces. */
typedef struct tenon_op {
  const char* name;
  /* Starts at 1. Increase it when the op gains an attribute, so that an older plug-in refuses newer
   * files. */
  int32_t version;
  const char* inputs;
  const char* outputs;
  const tenon_attribute* attributes;
  int32_t attribute_count;

  int (*shape)(tenon_rule* rule);
  int (*kernel)(const tenon_call* call);

  /* The fields from here on may be NULL. */

  /* A simple reference implementation, with which `verify` compares `kernel`. */
  int (*plain_kernel)(const tenon_call* call);
  /* Returns the bytes of scratch memory that `kernel` needs. Only the call's shapes, attributes and
   * threads are set. */
  int64_t (*scratch_bytes)(const tenon_call* call);

  /* The name of the op in this plug-in that computes the gradient. That op may have a gradient of
   * its own. Its attributes get the values of this op's attributes of the same names. */
  const char* gradient;
  /* For each input of the gradient op, what it receives: the name of an input or output of this op,
   * or "grad:y" for the incoming gradient of the output y. */
  const char* gradient_inputs;
  /* For each output of the gradient op, the input of this op whose gradient it is, or "-" for none.
   * An input that is not listed here counts as a constant, and so does an output whose "grad:" is
   * not in gradient_inputs. */
  const char* gradient_outputs;
} tenon_op;

typedef struct {
  /* Set this to TENON_PLUGIN_ABI. It is the first field in every version of the ABI. */
  int32_t abi;
  const char* name;
  const tenon_op* ops;
  int32_t op_count;
} tenon_plugin;

/* A plug-in defines this function. The table that it returns, and everything that the table points
 * to, must never change. */
TENON_EXPORT const tenon_plugin* tenon_plugin_entry(void);

#ifdef __cplusplus
}
#endif

#endif /* TENON_PLUGIN_H_ */
