#include "base/host.h"

#include <sched.h>

#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

#include "base/text.h"

namespace tenon {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kNoQuota = INT64_MAX;

// Returns an empty string if the file cannot be read.
std::string read_text(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return trim(text.str());
}

int64_t count_cores(const std::vector<int>& cpus, const fs::path& root) {
  std::set<std::string> cores;
  for (const int cpu : cpus) {
    const std::string name = "cpu" + std::to_string(cpu);
    const std::string siblings =
        read_text(root / "sys/devices/system/cpu" / name / "topology/thread_siblings_list");
    cores.insert(siblings.empty() ? name : siblings);
  }
  return std::ssize(cores);
}

// Returns the quota of one control group, of version 2 or 1, rounded up to whole CPUs.
int64_t read_quota(const fs::path& group, const fs::path& root) {
  const fs::path mount = root / "sys/fs/cgroup";
  std::string time_text, period_text;
  if (!(std::istringstream(read_text(mount / group / "cpu.max")) >> time_text >> period_text)) {
    time_text = read_text(mount / "cpu" / group / "cpu.cfs_quota_us");
    period_text = read_text(mount / "cpu" / group / "cpu.cfs_period_us");
  }
  const int64_t time = parse_positive(time_text);
  const int64_t period = parse_positive(period_text);
  return time && period ? (time - 1) / period + 1 : kNoQuota;
}

int64_t smallest_quota(const fs::path& root) {
  int64_t smallest = read_quota("", root);
  std::istringstream lines(read_text(root / "proc/self/cgroup"));
  for (std::string line; std::getline(lines, line);) {
    // A line reads "hierarchy:controllers:path".
    const fs::path own_group = line.substr(line.find(':', line.find(':') + 1) + 1);
    for (fs::path group = own_group.relative_path(); !group.empty(); group = group.parent_path()) {
      smallest = std::min(smallest, read_quota(group, root));
    }
  }
  return smallest;
}

}  // namespace

std::vector<int> allowed_cpus() {
  // One cpu_set_t has room for only 1,024 CPUs.
  constexpr int kSets = 64;
  constexpr size_t kMaskBytes = kSets * sizeof(cpu_set_t);
  std::vector<cpu_set_t> mask(kSets);
  std::vector<int> cpus;
  if (sched_getaffinity(0, kMaskBytes, mask.data()) != 0) return cpus;
  for (int cpu = 0; cpu < kSets * CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET_S(cpu, kMaskBytes, mask.data())) cpus.push_back(cpu);
  }
  return cpus;
}

int count_usable_cpus(const std::vector<int>& cpus, const std::string& root) {
  const int64_t count = std::min(count_cores(cpus, root), smallest_quota(root));
  return static_cast<int>(std::max<int64_t>(count, 1));
}

}  // namespace tenon
