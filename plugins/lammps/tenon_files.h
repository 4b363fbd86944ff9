// Opens the model file that a script names, converting it first if necessary.
#pragma once

#include <optional>
#include <string>

#include "tenon_options.h"
#include "tenon_potential.h"

namespace tenon_lammps {

// Returns the potential if `file` is a .tenon file with the precision and tables that `options` ask
// for, and otherwise nothing.
std::optional<Potential> try_open(const std::string& file, const Options& options);

// Converts `file` to such a .tenon file, and returns its path. TENON_LAMMPS_CONVERTER holds the
// converter's command, one argument to a line. If it is not set, the error gives a command to run.
std::string convert(const std::string& file, const Options& options);

}  // namespace tenon_lammps
