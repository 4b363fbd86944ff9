// A library to preload, which counts the OpenMP regions that a process opens and the mutexes that
// Tenon and oneDNN lock.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

atomic_long regions, locks;
int is_counting;

static void* openmp_function(const char* name) {
  return dlsym(dlopen("libgomp.so.1", RTLD_NOW), name);
}

void GOMP_parallel(void (*body)(void*), void* data, unsigned threads, unsigned flags) {
  static void (*real)(void (*)(void*), void*, unsigned, unsigned);
  if (!real) real = openmp_function("GOMP_parallel");
  regions += is_counting && threads != 1;
  real(body, data, threads, flags);
}

void GOMP_parallel_start(void (*body)(void*), void* data, unsigned threads) {
  static void (*real)(void (*)(void*), void*, unsigned);
  if (!real) real = openmp_function("GOMP_parallel_start");
  regions += is_counting && threads != 1;
  real(body, data, threads);
}

int pthread_mutex_lock(pthread_mutex_t* mutex) {
  static int (*real)(pthread_mutex_t*);
  if (!real) real = dlsym(RTLD_NEXT, "pthread_mutex_lock");
  Dl_info caller;
  if (is_counting && dladdr(__builtin_return_address(0), &caller)) {
    locks += strstr(caller.dli_fname, "/_runtime.") || strstr(caller.dli_fname, "/libdnnl.");
  }
  return real(mutex);
}
