/* The released C ABI, which test_package.py compiles against the installed headers. Programs and
 * plug-ins that users have compiled depend on every line, so add lines but never change one. */
#include <stddef.h>
#include <tenon/plugin.h>

#define VALUE(expression, value) _Static_assert((expression) == (value), #expression " has changed")
#define FIELD(record, name, offset, type) \
  VALUE(offsetof(record, name), offset);  \
  VALUE(__builtin_types_compatible_p(__typeof__(((record*)0)->name), type), 1)

/* A function whose type has changed conflicts with its declaration here. */
const char* tenon_last_error(void);
int tenon_load_plugin(const char* path);
int tenon_manual_seed(uint64_t seed);
int tenon_config_create(tenon_config** config);
int tenon_config_set_threads(tenon_config* config, int threads);
int tenon_config_set_use_onednn(tenon_config* config, int use_onednn);
void tenon_config_free(tenon_config* config);
int tenon_model_load(const char* path, const tenon_config* config, tenon_model** model);
void tenon_model_free(tenon_model* model);
int tenon_model_threads(const tenon_model* model, int* threads);
int tenon_model_metadata(const tenon_model* model, const char* key, const char** value);
int tenon_model_input_count(const tenon_model* model, int* count);
int tenon_model_output_count(const tenon_model* model, int* count);
int tenon_model_input(const tenon_model* model, int index, const char** name, DLTensor* spec);
int tenon_model_output(const tenon_model* model, int index, const char** name, DLTensor* spec);
int tenon_session_create(const tenon_model* model, tenon_session** session);
void tenon_session_free(tenon_session* session);
int tenon_session_set_input(tenon_session* session, const char* name, const DLTensor* value);
int tenon_session_run(tenon_session* session);
int tenon_session_output(const tenon_session* session, const char* name, DLTensor* value);
int tenon_session_release_memory(tenon_session* session);
const tenon_plugin* tenon_plugin_entry(void);

VALUE(TENON_OK, 0);
VALUE(TENON_ERROR_ARGUMENT, 1);
VALUE(TENON_ERROR_SHAPE, 2);
VALUE(TENON_ERROR_DTYPE, 3);
VALUE(TENON_ERROR_MODEL_FILE, 4);
VALUE(TENON_ERROR_PLUGIN, 5);
VALUE(TENON_ERROR_RUN, 6);
VALUE(TENON_ERROR_MEMORY, 7);
VALUE(TENON_INTEGER, 0);
VALUE(TENON_REAL, 1);
VALUE(TENON_TEXT, 2);
VALUE(TENON_INTEGERS, 3);
VALUE(TENON_REALS, 4);
VALUE(TENON_SIZE, 5);
VALUE(TENON_PLUGIN_ABI, 1);
VALUE(TENON_MAX_RANK, 32);

/* These structs are passed by value or in arrays, so they cannot grow. */
VALUE(sizeof(tenon_size), 8);
VALUE(sizeof(tenon_shape), 264);
VALUE(sizeof(tenon_attribute), 72);
VALUE(sizeof(tenon_op), 104);
VALUE(sizeof(DLTensor), 48);

FIELD(tenon_size, handle, 0, int64_t);

FIELD(tenon_shape, dtype, 0, DLDataType);
FIELD(tenon_shape, ndim, 4, int32_t);
FIELD(tenon_shape, sizes, 8, tenon_size[32]);

FIELD(tenon_attribute, name, 0, const char*);
FIELD(tenon_attribute, kind, 8, int32_t);
FIELD(tenon_attribute, required, 12, int32_t);
FIELD(tenon_attribute, integer, 16, int64_t);
FIELD(tenon_attribute, real, 24, double);
FIELD(tenon_attribute, text, 32, const char*);
FIELD(tenon_attribute, integers, 40, const int64_t*);
FIELD(tenon_attribute, reals, 48, const double*);
FIELD(tenon_attribute, count, 56, int64_t);
FIELD(tenon_attribute, size, 64, tenon_size);

FIELD(tenon_rule, inputs, 0, const tenon_shape*);
FIELD(tenon_rule, attributes, 8, const tenon_attribute*);
FIELD(tenon_rule, outputs, 16, tenon_shape*);
FIELD(tenon_rule, constant, 24, tenon_size (*)(tenon_rule*, int64_t));
FIELD(tenon_rule, add, 32, tenon_size (*)(tenon_rule*, tenon_size, tenon_size));
FIELD(tenon_rule, subtract, 40, tenon_size (*)(tenon_rule*, tenon_size, tenon_size));
FIELD(tenon_rule, multiply, 48, tenon_size (*)(tenon_rule*, tenon_size, tenon_size));
FIELD(tenon_rule, floor_divide, 56, tenon_size (*)(tenon_rule*, tenon_size, tenon_size));
FIELD(tenon_rule, minimum, 64, tenon_size (*)(tenon_rule*, tenon_size, tenon_size));
FIELD(tenon_rule, maximum, 72, tenon_size (*)(tenon_rule*, tenon_size, tenon_size));
FIELD(tenon_rule, require_equal, 80, int (*)(tenon_rule*, tenon_size, tenon_size, const char*));
FIELD(tenon_rule, require_at_least, 88, int (*)(tenon_rule*, tenon_size, tenon_size, const char*));
FIELD(tenon_rule, fail, 96, int (*)(tenon_rule*, int, const char*, ...));

FIELD(tenon_call, inputs, 0, const DLTensor*);
FIELD(tenon_call, attributes, 8, const tenon_attribute*);
FIELD(tenon_call, outputs, 16, const DLTensor*);
FIELD(tenon_call, scratch, 24, void*);
FIELD(tenon_call, threads, 32, int32_t);
FIELD(tenon_call, parallel_for, 40,
      int (*)(const tenon_call*, int64_t, int64_t, void (*)(void*, int64_t, int64_t, int32_t),
              void*));
FIELD(tenon_call, matmul, 48,
      int (*)(const tenon_call*, const DLTensor*, const DLTensor*, const DLTensor*));
FIELD(tenon_call, fail, 56, int (*)(const tenon_call*, const char*, ...));

FIELD(tenon_op, name, 0, const char*);
FIELD(tenon_op, version, 8, int32_t);
FIELD(tenon_op, inputs, 16, const char*);
FIELD(tenon_op, outputs, 24, const char*);
FIELD(tenon_op, attributes, 32, const tenon_attribute*);
FIELD(tenon_op, attribute_count, 40, int32_t);
FIELD(tenon_op, shape, 48, int (*)(tenon_rule*));
FIELD(tenon_op, kernel, 56, int (*)(const tenon_call*));
FIELD(tenon_op, plain_kernel, 64, int (*)(const tenon_call*));
FIELD(tenon_op, scratch_bytes, 72, int64_t (*)(const tenon_call*));
FIELD(tenon_op, gradient, 80, const char*);
FIELD(tenon_op, gradient_inputs, 88, const char*);
FIELD(tenon_op, gradient_outputs, 96, const char*);

FIELD(tenon_plugin, abi, 0, int32_t);
FIELD(tenon_plugin, name, 8, const char*);
FIELD(tenon_plugin, ops, 16, const tenon_op*);
FIELD(tenon_plugin, op_count, 24, int32_t);
