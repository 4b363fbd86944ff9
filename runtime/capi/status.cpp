#include "capi/status.h"

#include <tenon/tenon.h>

#include <cstdio>

namespace tenon {
namespace {

// This is a fixed buffer, because the error may be that memory has run out.
thread_local char last_error[4096];

int store_error(int code, const char* message) {
  std::snprintf(last_error, sizeof last_error, "%s", message);
  return code;
}

int code_of(Error::Kind kind) {
  switch (kind) {
    case Error::Kind::argument:
      return TENON_ERROR_ARGUMENT;
    case Error::Kind::shape:
      return TENON_ERROR_SHAPE;
    case Error::Kind::dtype:
      return TENON_ERROR_DTYPE;
    case Error::Kind::model_file:
      return TENON_ERROR_MODEL_FILE;
    case Error::Kind::plugin:
      return TENON_ERROR_PLUGIN;
    default:
      return TENON_ERROR_RUN;
  }
}

}  // namespace

int record_failure() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return store_error(code_of(error.kind), error.what());
  } catch (const OutOfMemory& error) {
    return store_error(TENON_ERROR_MEMORY, error.what());
  } catch (const std::bad_alloc&) {
    return store_error(TENON_ERROR_MEMORY, "Tenon could not allocate memory. Use a smaller batch.");
  } catch (const std::exception& error) {
    return store_error(TENON_ERROR_RUN, error.what());
  } catch (...) {
    return store_error(TENON_ERROR_RUN, "an exception of an unknown type was thrown. Report this.");
  }
}

}  // namespace tenon

const char* tenon_last_error() { return tenon::last_error; }
