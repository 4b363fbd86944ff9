// From the file that a script names to a potential.
#pragma once

#include <optional>
#include <string>

#include "tenon_options.h"
#include "tenon_potential.h"

namespace tenon_lammps {

// The potential in `file`, if that is a .tenon file with the precision and tables asked for.
std::optional<Potential> open_as_it_is(const std::string& file, const Options& options);

// The path of such a file, made from `file` by the program in TENON_LAMMPS_CONVERTER, whose
// arguments are one to a line. With no converter, the error gives the command to run.
std::string convert(const std::string& file, const Options& options);

}  // namespace tenon_lammps
