// The loader, tenonplugin.so, which is the library that LAMMPS opens.
//
// The pair style is compiled against LAMMPS's classes and MPI's types, and LAMMPS checks neither
// for compatibility. The loader uses only C functions that it looks up by name, so it is safe in
// any LAMMPS. It loads the pair style from its own folder only if the running LAMMPS matches the
// build.
#include <dlfcn.h>
#include <link.h>

#include <cstdio>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include "lmptype.h"
#include "mpi.h"

namespace {

constexpr char kOpenMpi[] = "Open MPI";
constexpr char kNoMpi[] = "no MPI";
constexpr char kMpich[] = "an MPI of MPICH's family";
#if defined(OPEN_MPI)
constexpr const char* kBuildMpi = kOpenMpi;
#elif defined(MPI_STUBS)
constexpr const char* kBuildMpi = kNoMpi;
#else
constexpr const char* kBuildMpi = kMpich;
#endif

// Calls the host's C function of that name. Returns zero if there is none.
template <class Result, class... Arguments>
Result call_host(const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<Result (*)(Arguments...)>(dlsym(RTLD_DEFAULT, name));
  return function ? function(arguments...) : Result{};
}

// Returns the readable segments of the program or library that contains `address`, last first.
std::vector<std::string_view> segments_of_object(const void* address) {
  struct Search {
    const char* address;
    std::vector<std::string_view> segments;
  } search{static_cast<const char*>(address), {}};
  const auto visit = [](dl_phdr_info* object, size_t, void* data) -> int {
    auto& [wanted, segments] = *static_cast<Search*>(data);
    bool contains = false;
    for (int i = object->dlpi_phnum; i-- > 0;) {
      const auto& header = object->dlpi_phdr[i];
      if (header.p_type != PT_LOAD || !(header.p_flags & PF_R)) continue;
      const auto* start = reinterpret_cast<const char*>(object->dlpi_addr + header.p_vaddr);
      segments.emplace_back(start, header.p_filesz);
      contains |= wanted >= start && wanted < start + header.p_filesz;
    }
    if (!contains) segments.clear();
    return contains;
  };
  dl_iterate_phdr(visit, &search);
  return search.segments;
}

// LAMMPS's classes change between the updates of one release, and only the banner of `lmp -h` names
// the update. This finds that banner in the loaded library.
std::string host_version() {
  const std::string_view prefix = "Massively Parallel Simulator - ";
  for (const std::string_view text : segments_of_object(dlsym(RTLD_DEFAULT, "lammps_version"))) {
    const size_t position = text.find(prefix);
    if (position == text.npos) continue;
    const char* version = text.data() + position + prefix.size();
    return {version, std::strcspn(version, "\n")};
  }
  return "of an unknown version";
}

const char* host_mpi() {
  // This is longer than MPI_MAX_LIBRARY_VERSION_STRING in any MPI.
  std::string text(1 << 16, '\0');
  int length = 0;
  call_host<int>("MPI_Get_library_version", text.data(), &length);
  if (text.find("Open MPI") != text.npos) return kOpenMpi;
  return length == 0 || text.find("STUBS") != text.npos ? kNoMpi : kMpich;
}

std::string describe(const std::string& version, const char* mpi, int step_bytes, int id_bytes) {
  return "LAMMPS " + version + " with " + mpi + ", " + std::to_string(8 * step_bytes) +
         "-bit steps and " + std::to_string(8 * id_bytes) + "-bit atom IDs";
}

int setting(void* lmp, const char* name) {
  return call_host<int>("lammps_extract_setting", lmp, name);
}

// Loads and registers the pair style. Returns an empty string, or the reason why it was not loaded.
std::string load(void* lmp, void* handle, void* function) {
  const std::string built_for = describe(TENON_LAMMPS_VERSION, kBuildMpi, sizeof(LAMMPS_NS::bigint),
                                         sizeof(LAMMPS_NS::tagint));
  const std::string host =
      describe(host_version(), host_mpi(), setting(lmp, "bigint"), setting(lmp, "tagint"));
  if (built_for != host) return "it was built for " + built_for + ", and this is " + host;

  Dl_info self{};
  dladdr(kNoMpi, &self);
  std::string path = self.dli_fname;
  path.replace(path.rfind('/') + 1, path.npos, "libtenon_lammps.so");
  void* library = dlopen(path.c_str(), RTLD_NOW);
  void* entry = library ? dlsym(library, "tenon_lammps_register") : nullptr;
  if (!entry) return dlerror();
  reinterpret_cast<void (*)(void*, void*, void*)>(entry)(lmp, handle, function);
  return "";
}

}  // namespace

extern "C" __attribute__((visibility("default"))) void lammpsplugin_init(void* lmp, void* handle,
                                                                         void* function) {
  const std::string load_error = load(lmp, handle, function);
  if (load_error.empty() || setting(lmp, "world_rank") > 0) return;
  std::fprintf(
      stderr,
      "Tenon's plug-in refuses to load: %s. Build it for this LAMMPS with `tenon lammps "
      "--build-plugin SOURCE`, with CXX set to the MPI compiler that LAMMPS was built by.\n",
      load_error.c_str());
}
