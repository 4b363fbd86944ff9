// Registers the pair style, once loader.cpp has checked that LAMMPS matches the build.
#include "force.h"
#include "pair_tenon.h"
#ifdef TENON_STOCK_LAMMPS
#include "missing_package.h"
#endif

namespace {

// The layout of `lammpsplugin_t` from LAMMPS's manual. The LAMMPS wheel does not ship its header.
struct Registration {
  const char *version, *style, *name, *info, *author;
  void* (*create)(void*);
  void* handle;
};

void* create(void* lmp) { return new LAMMPS_NS::PairTenon(static_cast<LAMMPS_NS::LAMMPS*>(lmp)); }

}  // namespace

extern "C" __attribute__((visibility("default"))) void tenon_lammps_register(void* host,
                                                                             void* handle,
                                                                             void* function) {
  const auto* lmp = static_cast<LAMMPS_NS::LAMMPS*>(host);
#ifdef TENON_STOCK_LAMMPS
  tenon_lammps::explain_missing_package_on_exit(host);
#endif
  for (const char* name : {"tenon", "deepmd"}) {
    if (lmp->force->pair_map->count(name)) continue;
    Registration style{lmp->version, "pair", name, "DeePMD potentials", "Tenon", create, handle};
    reinterpret_cast<void (*)(Registration*, void*)>(function)(&style, host);
  }
}
