/* Preloaded, this makes every oneDNN primitive except a reorder write slightly wrong results. */
#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>

/* From oneDNN's C API. */
enum { DST = 17, DIFF_SRC = 129, DIFF_WEIGHTS = 161, QUERY_KIND = 2, REORDER = 1 };
typedef struct {
  int role;
  void* memory;
} Argument;

static void* function(const char* name) {
  return dlsym(dlopen("libdnnl.so.3", RTLD_LAZY | RTLD_NOLOAD), name);
}

static int is_reorder(void* primitive) {
  int (*get_descriptor)(void*, void**) = function("dnnl_primitive_get_primitive_desc");
  int (*query)(void*, int, int, void*) = function("dnnl_primitive_desc_query");
  void* descriptor;
  int kind;
  get_descriptor(primitive, &descriptor);
  query(descriptor, QUERY_KIND, 0, &kind);
  return kind == REORDER;
}

static void corrupt(void* memory) {
  int (*get_data)(void*, float**) = function("dnnl_memory_get_data_handle");
  int (*get_descriptor)(void*, void**) = function("dnnl_memory_get_memory_desc");
  size_t (*get_bytes)(void*) = function("dnnl_memory_desc_get_size");
  void* descriptor;
  float* data;
  get_data(memory, &data);
  get_descriptor(memory, &descriptor);
  const size_t count = get_bytes(descriptor) / sizeof(float);
  for (size_t i = 0; i < count; ++i) data[i] *= 1.01f;
}

int dnnl_primitive_execute(void* primitive, void* stream, int count, const Argument* arguments) {
  int (*execute)(void*, void*, int, const Argument*) = function("dnnl_primitive_execute");
  const int status = execute(primitive, stream, count, arguments);
  for (int i = 0; i < count && !is_reorder(primitive); ++i) {
    const int role = arguments[i].role;
    if (role == DST || role == DIFF_SRC || role == DIFF_WEIGHTS) corrupt(arguments[i].memory);
  }
  return status;
}
