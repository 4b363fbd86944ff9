#include "capi/defaults.h"

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "base/host.h"
#include "base/text.h"

namespace tenon {
namespace {

std::string get_environment(const char* name) {
  const char* value = std::getenv(name);
  return trim(value ? value : "");
}

}  // namespace

int default_threads() {
  if (const std::string text = get_environment("TENON_THREADS"); !text.empty()) {
    const int64_t threads = parse_positive(text);
    if (threads >= 1 && threads <= kMaxThreads) return static_cast<int>(threads);
    throw Error(Error::Kind::argument, "TENON_THREADS is '" + text + "'. Set it from 1 to " +
                                           std::to_string(kMaxThreads) + ".");
  }
  // Launchers of many processes set OMP_NUM_THREADS to keep the processes off each other's cores.
  const std::string omp_threads = get_environment("OMP_NUM_THREADS");
  const int64_t limit = parse_positive(trim(omp_threads.substr(0, omp_threads.find(','))));
  const int64_t usable = std::min(count_usable_cpus(allowed_cpus()), kMaxThreads);
  return static_cast<int>(std::min(usable, limit ? limit : kMaxThreads));
}

bool default_use_onednn() {
  std::string text = get_environment("TENON_USE_ONEDNN");
  for (char& c : text) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  if (text.empty() || text == "1" || text == "true" || text == "on" || text == "yes") return true;
  if (text == "0" || text == "false" || text == "off" || text == "no") return false;
  throw Error(Error::Kind::argument, "TENON_USE_ONEDNN is '" + text + "'. Set it to 0 or 1.");
}

}  // namespace tenon
