#include "capi/status.h"

#include <tenon/tenon.h>

#include <cstdio>

#include "base/too_large.h"

namespace tenon {
namespace {

// A fixed buffer, since the failure may be a lack of memory.
thread_local char last_error[4096];

int keep(int code, const char* message) {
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
    return keep(code_of(error.kind), error.what());
  } catch (const TooLarge& error) {
    return keep(TENON_ERROR_MEMORY, error.what());
  } catch (const std::bad_alloc&) {
    return keep(TENON_ERROR_MEMORY, "Tenon could not allocate memory. Use a smaller batch.");
  } catch (const std::exception& error) {
    return keep(TENON_ERROR_RUN, error.what());
  } catch (...) {
    return keep(TENON_ERROR_RUN, "an exception of an unknown type was thrown. Report this.");
  }
}

}  // namespace tenon

const char* tenon_last_error() { return tenon::last_error; }
