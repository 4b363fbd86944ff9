// Counts the CPUs that this process may use. Python and the C API both take their count from here.
#pragma once

#include <string>
#include <vector>

namespace tenon {

// Returns the numbers of the logical CPUs in the calling thread's affinity mask.
std::vector<int> allowed_cpus();

// Returns the number of physical cores among `cpus`, limited by the CPU quota of each control group
// that encloses this process, and at least 1. A core's second hardware thread is not counted,
// because it only slows SIMD code down. `root` is the folder that holds proc and sys.
int count_usable_cpus(const std::vector<int>& cpus, const std::string& root = "/");

}  // namespace tenon
