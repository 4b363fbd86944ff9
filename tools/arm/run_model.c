/* run_model MODEL PLUGIN: runs a model once, on tensors that it reads from standard input.
 *
 * Each input is its shape, as int64 values, and then its elements. The outputs go to standard
 * output in the same form. Both are in the model's order. */
#include <stdio.h>
#include <stdlib.h>
#include <tenon/tenon.h>

static void require(int condition, const char* message) {
  if (condition) return;
  fprintf(stderr, "run_model: %s\n", message);
  exit(1);
}

static void check(int status) { require(status == TENON_OK, tenon_last_error()); }

static size_t count_bytes(const DLTensor* tensor) {
  size_t bytes = tensor->dtype.bits / 8;
  for (int axis = 0; axis < tensor->ndim; ++axis) bytes *= (size_t)tensor->shape[axis];
  return bytes;
}

static void* read_bytes(size_t count) {
  void* data = malloc(count + 1);
  require(data && fread(data, 1, count, stdin) == count, "the input is too short");
  return data;
}

int main(int argc, char** argv) {
  require(argc == 3, "expected the paths of a model and a plug-in");
  tenon_model* model;
  tenon_session* session;
  check(tenon_load_plugin(argv[2]));
  check(tenon_model_load(argv[1], NULL, &model));
  check(tenon_session_create(model, &session));

  int count;
  const char* name;
  DLTensor tensor;
  check(tenon_model_input_count(model, &count));
  for (int index = 0; index < count; ++index) {
    check(tenon_model_input(model, index, &name, &tensor));
    tensor.shape = read_bytes(tensor.ndim * sizeof(int64_t));
    tensor.data = read_bytes(count_bytes(&tensor));
    check(tenon_session_set_input(session, name, &tensor));
  }
  check(tenon_session_run(session));

  check(tenon_model_output_count(model, &count));
  for (int index = 0; index < count; ++index) {
    check(tenon_model_output(model, index, &name, NULL));
    check(tenon_session_output(session, name, &tensor));
    fwrite(tensor.shape, sizeof(int64_t), tensor.ndim, stdout);
    fwrite((const char*)tensor.data + tensor.byte_offset, 1, count_bytes(&tensor), stdout);
  }
  return 0;
}
