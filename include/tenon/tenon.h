/* The C API, which runs .tenon files without Python. Link with -ltenon.
 *
 * A function that returns int returns TENON_OK, or an error code whose message tenon_last_error()
 * gives. Any number of threads may share a model. Only one thread at a time may use a session. */
#ifndef TENON_TENON_H_
#define TENON_TENON_H_

#include <tenon/dltensor.h>

#define TENON_EXPORT __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

enum {
  TENON_OK = 0,
  /* A NULL pointer, an unknown name, a malformed tensor, or a call in the wrong order. */
  TENON_ERROR_ARGUMENT = 1,
  TENON_ERROR_SHAPE = 2,
  TENON_ERROR_DTYPE = 3,
  TENON_ERROR_MODEL_FILE = 4,
  /* A plug-in cannot be loaded, or is needed and is not loaded. */
  TENON_ERROR_PLUGIN = 5,
  /* An op failed on this data, for example because an index is out of range. */
  TENON_ERROR_RUN = 6,
  TENON_ERROR_MEMORY = 7
};

typedef struct tenon_config tenon_config;
typedef struct tenon_model tenon_model;
typedef struct tenon_session tenon_session;

/* Returns the message of this thread's latest failure, which is valid until its next failure. Never
 * returns NULL. */
TENON_EXPORT const char* tenon_last_error(void);

/* Loads a plug-in, whose ops are then available to the models that are loaded afterwards. */
TENON_EXPORT int tenon_load_plugin(const char* path);

/* Restarts the process's random generator, which all models draw from. With the same seed, a model
 * draws what it does after tenon.manual_seed() in Python. By default the system picks a seed. */
TENON_EXPORT int tenon_manual_seed(uint64_t seed);

/* A setting that a config leaves unset comes from the environment variables TENON_THREADS and
 * TENON_USE_ONEDNN, or else from the machine. */
TENON_EXPORT int tenon_config_create(tenon_config** config);
TENON_EXPORT int tenon_config_set_threads(tenon_config* config, int threads);
TENON_EXPORT int tenon_config_set_use_onednn(tenon_config* config, int use_onednn);
TENON_EXPORT void tenon_config_free(tenon_config* config);

/* Loads a model. `config` may be NULL, and may be freed after the call. */
TENON_EXPORT int tenon_model_load(const char* path, const tenon_config* config,
                                  tenon_model** model);
/* Frees a model. Its sessions remain usable. */
TENON_EXPORT void tenon_model_free(tenon_model* model);

/* Gets the number of threads that one run may use. */
TENON_EXPORT int tenon_model_threads(const tenon_model* model, int* threads);
/* Gets the file's metadata entry for `key`, or NULL if there is none. The string is valid as long
 * as the model. */
TENON_EXPORT int tenon_model_metadata(const tenon_model* model, const char* key,
                                      const char** value);
TENON_EXPORT int tenon_model_input_count(const tenon_model* model, int* count);
TENON_EXPORT int tenon_model_output_count(const tenon_model* model, int* count);
/* Gets the name of an input or an output, and its dtype and shape as a tensor without data. A
 * dynamic dimension is -1. Both results are valid as long as the model. Pass NULL for `name` or
 * `spec` to skip it. */
TENON_EXPORT int tenon_model_input(const tenon_model* model, int index, const char** name,
                                   DLTensor* spec);
TENON_EXPORT int tenon_model_output(const tenon_model* model, int index, const char** name,
                                    DLTensor* spec);

TENON_EXPORT int tenon_session_create(const tenon_model* model, tenon_session** session);
TENON_EXPORT void tenon_session_free(tenon_session* session);

/* Sets an input without copying its data, which may have any strides and is never written. Each run
 * reads the data again, so it must stay valid until the input is next set. The DLTensor itself, its
 * shape and its strides may be freed after the call. */
TENON_EXPORT int tenon_session_set_input(tenon_session* session, const char* name,
                                         const DLTensor* value);
TENON_EXPORT int tenon_session_run(tenon_session* session);
/* Gets an output as a row-major tensor. Its memory is read-only, and is valid until the next run.
 */
TENON_EXPORT int tenon_session_output(const tenon_session* session, const char* name,
                                      DLTensor* value);
/* Returns the session's buffers, including its outputs, to the operating system. The session can
 * still run again. */
TENON_EXPORT int tenon_session_release_memory(tenon_session* session);

#ifdef __cplusplus
}
#endif

#endif /* TENON_TENON_H_ */
