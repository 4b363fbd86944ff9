/* Runs .tenon files, with no Python. Link with -ltenon.
 *
 * A function that returns int gives TENON_OK, or a code whose message is tenon_last_error().
 * Any number of threads may share a model. A session serves one thread at a time. */
#ifndef TENON_TENON_H_
#define TENON_TENON_H_

#include <tenon/dltensor.h>

#define TENON_EXPORT __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

enum {
  TENON_OK = 0,
  /* A NULL, an unknown name, a malformed tensor, or a call out of order. */
  TENON_ERROR_ARGUMENT = 1,
  TENON_ERROR_SHAPE = 2,
  TENON_ERROR_DTYPE = 3,
  TENON_ERROR_MODEL_FILE = 4,
  /* A plug-in cannot be loaded, or is needed and is not loaded. */
  TENON_ERROR_PLUGIN = 5,
  /* An op failed on this data: an index is out of range, say. */
  TENON_ERROR_RUN = 6,
  TENON_ERROR_MEMORY = 7
};

typedef struct tenon_config tenon_config;
typedef struct tenon_model tenon_model;
typedef struct tenon_session tenon_session;

/* The message of this thread's latest failure, until its next one. Never NULL. */
TENON_EXPORT const char* tenon_last_error(void);

/* Makes a plug-in's ops known to the models that are loaded afterwards. */
TENON_EXPORT int tenon_load_plugin(const char* path);

/* What a config does not set follows TENON_THREADS, TENON_USE_ONEDNN and the machine. */
TENON_EXPORT int tenon_config_create(tenon_config** config);
TENON_EXPORT int tenon_config_set_threads(tenon_config* config, int threads);
TENON_EXPORT int tenon_config_set_use_onednn(tenon_config* config, int use_onednn);
TENON_EXPORT void tenon_config_free(tenon_config* config);

/* `config` may be NULL, and is not kept. */
TENON_EXPORT int tenon_model_load(const char* path, const tenon_config* config,
                                  tenon_model** model);
/* The sessions of a model may outlive it. */
TENON_EXPORT void tenon_model_free(tenon_model* model);

/* The number of threads that one run may use. */
TENON_EXPORT int tenon_model_threads(const tenon_model* model, int* threads);
/* The text that the file's metadata has under `key`, or NULL. It lasts as long as the model. */
TENON_EXPORT int tenon_model_metadata(const tenon_model* model, const char* key,
                                      const char** value);
TENON_EXPORT int tenon_model_input_count(const tenon_model* model, int* count);
TENON_EXPORT int tenon_model_output_count(const tenon_model* model, int* count);
/* The name of an input or an output, and its dtype and shape as a tensor with no data, in which a
 * size that varies is -1. Both last as long as the model. Either may be NULL if it is not wanted.
 */
TENON_EXPORT int tenon_model_input(const tenon_model* model, int index, const char** name,
                                   DLTensor* spec);
TENON_EXPORT int tenon_model_output(const tenon_model* model, int index, const char** name,
                                    DLTensor* spec);

TENON_EXPORT int tenon_session_create(const tenon_model* model, tenon_session** session);
TENON_EXPORT void tenon_session_free(tenon_session* session);

/* Borrows the data, which may have any strides and is never written. Each run reads it anew until
 * the input is set again. The struct, its shape and its strides are not kept. */
TENON_EXPORT int tenon_session_set_input(tenon_session* session, const char* name,
                                         const DLTensor* value);
TENON_EXPORT int tenon_session_run(tenon_session* session);
/* A row-major tensor in memory that the caller only reads, until the next run. */
TENON_EXPORT int tenon_session_output(const tenon_session* session, const char* name,
                                      DLTensor* value);
/* Gives the session's buffers, its outputs among them, back to the system. It can run again. */
TENON_EXPORT int tenon_session_release_memory(tenon_session* session);

#ifdef __cplusplus
}
#endif

#endif /* TENON_TENON_H_ */
