/* predict MODEL [PLUGIN]: runs a model from a float32 "x" of shape (batch, 3) to a float32 "y". */
#include <stdio.h>
#include <stdlib.h>
#include <tenon/tenon.h>

static void check(int status) {
  if (status == TENON_OK) return;
  fprintf(stderr, "predict: %s\n", tenon_last_error());
  exit(1);
}

int main(int argc, char** argv) {
  if (argc < 2 || argc > 3) {
    fprintf(stderr, "usage: predict MODEL [PLUGIN]\n");
    return 2;
  }
  if (argc == 3) check(tenon_load_plugin(argv[2]));

  tenon_model* model;
  tenon_session* session;
  check(tenon_model_load(argv[1], NULL, &model));
  check(tenon_session_create(model, &session));

  float rows[2][3] = {{1, 2, 3}, {4, 5, 6}};
  int64_t shape[] = {2, 3};
  const DLTensor x = {
      .data = rows, .device = {kDLCPU, 0}, .ndim = 2, .dtype = {kDLFloat, 32, 1}, .shape = shape};
  check(tenon_session_set_input(session, "x", &x));
  check(tenon_session_run(session));

  DLTensor y;
  check(tenon_session_output(session, "y", &y));
  if (y.dtype.code != kDLFloat || y.dtype.bits != 32) {
    fprintf(stderr, "predict: y is not float32\n");
    return 1;
  }
  int64_t count = 1;
  for (int axis = 0; axis < y.ndim; ++axis) count *= y.shape[axis];
  for (int64_t i = 0; i < count; ++i) printf("%.9g\n", ((const float*)y.data)[i]);

  tenon_session_free(session);
  tenon_model_free(model);
  return 0;
}
