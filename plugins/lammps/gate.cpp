// tenonplugin.so, which LAMMPS loads. The pair style is compiled against LAMMPS's classes and MPI's
// types, and LAMMPS checks neither. So this library, which uses only C functions found by name,
// looks at its host first, and loads the pair style from beside itself if that is the right one.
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

constexpr char kOpenMpi[] = "Open MPI", kNoMpi[] = "no MPI", kMpich[] = "an MPI of MPICH's family";
#if defined(OPEN_MPI)
constexpr const char* kMpi = kOpenMpi;
#elif defined(MPI_STUBS)
constexpr const char* kMpi = kNoMpi;
#else
constexpr const char* kMpi = kMpich;
#endif

template <class Result, class... Arguments>
Result call(const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<Result (*)(Arguments...)>(dlsym(RTLD_DEFAULT, name));
  return function ? function(arguments...) : Result{};
}

// The segments of the program or library that holds `address`, last first.
std::vector<std::string_view> segments_beside(const void* address) {
  struct Search {
    const char* address;
    std::vector<std::string_view> segments;
  } search{static_cast<const char*>(address), {}};
  const auto visit = [](dl_phdr_info* object, size_t, void* data) -> int {
    auto& [wanted, segments] = *static_cast<Search*>(data);
    bool holds = false;
    for (int i = object->dlpi_phnum; i-- > 0;) {
      const auto& part = object->dlpi_phdr[i];
      if (part.p_type != PT_LOAD || !(part.p_flags & PF_R)) continue;
      const auto* start = reinterpret_cast<const char*>(object->dlpi_addr + part.p_vaddr);
      segments.emplace_back(start, part.p_filesz);
      holds |= wanted >= start && wanted < start + part.p_filesz;
    }
    if (!holds) segments.clear();
    return holds;
  };
  dl_iterate_phdr(visit, &search);
  return search.segments;
}

// Classes change between the updates of one release, and only the banner of `lmp -h` names those.
std::string host_version() {
  const std::string_view lead = "Massively Parallel Simulator - ";
  for (const std::string_view text : segments_beside(dlsym(RTLD_DEFAULT, "lammps_version"))) {
    const size_t at = text.find(lead);
    if (at == text.npos) continue;
    const char* version = text.data() + at + lead.size();
    return {version, std::strcspn(version, "\n")};
  }
  return "of an unknown version";
}

const char* host_mpi() {
  // Longer than MPI_MAX_LIBRARY_VERSION_STRING in any of them.
  std::string text(1 << 16, '\0');
  int length = 0;
  call<int>("MPI_Get_library_version", text.data(), &length);
  if (text.find("Open MPI") != text.npos) return kOpenMpi;
  return length == 0 || text.find("STUBS") != text.npos ? kNoMpi : kMpich;
}

std::string describe(const std::string& version, const char* mpi, int step_bytes, int id_bytes) {
  return "LAMMPS " + version + " with " + mpi + ", " + std::to_string(8 * step_bytes) +
         "-bit steps and " + std::to_string(8 * id_bytes) + "-bit atom IDs";
}

int setting(void* lmp, const char* name) { return call<int>("lammps_extract_setting", lmp, name); }

// Empty if the pair style was registered.
std::string load(void* lmp, void* handle, void* function) {
  const std::string own =
      describe(TENON_LAMMPS_VERSION, kMpi, sizeof(LAMMPS_NS::bigint), sizeof(LAMMPS_NS::tagint));
  const std::string host =
      describe(host_version(), host_mpi(), setting(lmp, "bigint"), setting(lmp, "tagint"));
  if (own != host) return "it was built for " + own + ", and this is " + host;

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
  const std::string refusal = load(lmp, handle, function);
  if (refusal.empty() || setting(lmp, "world_rank") > 0) return;
  std::fprintf(
      stderr,
      "Tenon's plug-in refuses to load: %s. Build it for this LAMMPS with `tenon lammps "
      "--build-plugin SOURCE`, with CXX set to the MPI compiler that LAMMPS was built by.\n",
      refusal.c_str());
}
