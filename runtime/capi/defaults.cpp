#include "capi/defaults.h"

#include <sched.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>
#include <vector>

#include "base/error.h"
#include "base/layout.h"

namespace tenon {
namespace {

namespace fs = std::filesystem;

std::string trimmed(const std::string& text) {
  const size_t first = text.find_first_not_of(" \t\r\n");
  if (first == std::string::npos) return "";
  return text.substr(first, text.find_last_not_of(" \t\r\n") - first + 1);
}

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return trimmed(value ? value : "");
}

// Empty if the file cannot be read.
std::string read(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return trimmed(text.str());
}

// 0 unless `text` is a positive number.
int64_t positive(const std::string& text) {
  int64_t value = 0;
  const char* end = text.data() + text.size();
  return std::from_chars(text.data(), end, value).ptr == end ? std::max<int64_t>(value, 0) : 0;
}

// A core's second hardware thread is not counted.
int64_t allowed_cores() {
  constexpr size_t kSets = 64;
  std::vector<cpu_set_t> sets(kSets);
  if (sched_getaffinity(0, kSets * sizeof(cpu_set_t), sets.data()) != 0) return 1;
  std::set<std::string> cores;
  for (size_t cpu = 0; cpu < kSets * CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET_S(cpu, kSets * sizeof(cpu_set_t), sets.data())) continue;
    const std::string name = "cpu" + std::to_string(cpu);
    const std::string siblings =
        read("/sys/devices/system/cpu/" + name + "/topology/thread_siblings_list");
    cores.insert(siblings.empty() ? name : siblings);
  }
  return std::ssize(cores);
}

// The CPU quota of one control group, version 1 or 2.
int64_t quota_of(const fs::path& group) {
  const fs::path root = "/sys/fs/cgroup", old = root / "cpu" / group;
  std::string time, period;
  if (!(std::istringstream(read(root / group / "cpu.max")) >> time >> period)) {
    time = read(old / "cpu.cfs_quota_us");
    period = read(old / "cpu.cfs_period_us");
  }
  if (!positive(time) || !positive(period)) return kMostThreads;
  return ceil_div(positive(time), positive(period));
}

int64_t least_quota() {
  int64_t least = quota_of("");
  std::istringstream lines(read("/proc/self/cgroup"));
  for (std::string line; std::getline(lines, line);) {
    const fs::path own = line.substr(line.find(':', line.find(':') + 1) + 1);
    for (fs::path group = own.relative_path(); !group.empty(); group = group.parent_path()) {
      least = std::min(least, quota_of(group));
    }
  }
  return least;
}

}  // namespace

int default_threads() {
  if (const std::string text = variable("TENON_THREADS"); !text.empty()) {
    const int64_t threads = positive(text);
    if (threads >= 1 && threads <= kMostThreads) return static_cast<int>(threads);
    throw Error(Error::Kind::argument, "TENON_THREADS is '" + text + "'. Set it from 1 to " +
                                           std::to_string(kMostThreads) + ".");
  }
  // Launchers of many processes set OpenMP's variable, to keep them off each other's cores.
  const std::string shared = variable("OMP_NUM_THREADS");
  const int64_t limit = positive(trimmed(shared.substr(0, shared.find(','))));
  return static_cast<int>(std::min({allowed_cores(), least_quota(), limit ? limit : kMostThreads}));
}

bool default_use_onednn() {
  std::string text = variable("TENON_USE_ONEDNN");
  for (char& c : text) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  if (text.empty() || text == "1" || text == "true" || text == "on" || text == "yes") return true;
  if (text == "0" || text == "false" || text == "off" || text == "no") return false;
  throw Error(Error::Kind::argument, "TENON_USE_ONEDNN is '" + text + "'. Set it to 0 or 1.");
}

}  // namespace tenon
