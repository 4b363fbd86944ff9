// Points to the manual when a script stops for want of a package. This is compiled only for the
// LAMMPS of the `md` extra, since older releases hide the members that it reads.
#pragma once

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "comm.h"
#include "input.h"

namespace tenon_lammps {

// Returns the package that this LAMMPS lacks for the command that it last read, or null.
inline const char* missing_package(LAMMPS_NS::LAMMPS* lmp) {
  const LAMMPS_NS::Input& input = *lmp->input;
  if (!input.command) return nullptr;
  const auto if_missing = [&](const std::string& category, const char* style) -> const char* {
    const char* package = lmp->match_style(category.c_str(), style);
    for (const char** name = lmp->installed_packages; package && *name; ++name) {
      if (std::string(*name) == package) return nullptr;
    }
    return package;
  };
  const std::string command = input.command;
  const size_t suffix = command.rfind("_style");
  // `fix`, `compute` and `dump` name their style third. A hybrid style names several.
  if (suffix == command.npos) {
    const char* package = input.narg > 2 ? if_missing(command, input.arg[2]) : nullptr;
    return package ? package : if_missing("command", input.command);
  }
  for (int k = 0; k < input.narg; ++k) {
    if (const char* package = if_missing(command.substr(0, suffix), input.arg[k])) return package;
  }
  return nullptr;
}

// LAMMPS exits after an error without destroying its objects, so they can still be read here.
inline void explain_missing_package(int status, void* host) {
  auto* lmp = static_cast<LAMMPS_NS::LAMMPS*>(host);
  if (status == 0 || !lmp->input || !lmp->comm || lmp->comm->me != 0) return;
  if (const char* package = missing_package(lmp)) {
    std::fprintf(stderr,
                 "tenon: the LAMMPS of the md extra lacks the package %s. Tenon's pair style also "
                 "runs in conda-forge's LAMMPS or a cluster's own: see \"PLUMED and other "
                 "packages\" in docs/lammps.md.\n",
                 package);
  }
}

// `clear` registers the pair style again, in the same LAMMPS. A program that uses LAMMPS as a
// library may have destroyed it by the time that it exits, so only `lmp` gets the handler.
inline void explain_missing_package_on_exit(void* host) {
  static bool is_registered = false;
  if (is_registered || std::string(program_invocation_short_name) != "lmp") return;
  is_registered = on_exit(explain_missing_package, host) == 0;
}

}  // namespace tenon_lammps
