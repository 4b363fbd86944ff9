// The arguments of a `pair_style tenon` command.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace tenon_lammps {

// Each member after `models` holds the keyword of the same name.
struct Options {
  std::vector<std::string> models;
  std::string precision;
  // "tabulate", "exact", or empty for the model's default.
  std::string embedding;

  std::vector<double> fparam, aparam;
  std::string fparam_from_compute, aparam_from_compute;

  std::string out_file = "model_devi.out";
  int64_t out_freq = 100;
  bool atomic = false;
  std::optional<double> relative, relative_v;
};

// Keywords in TENON_LAMMPS_KEYWORDS act as defaults, which the command's own keywords override.
Options parse_options(const std::vector<std::string>& words);

}  // namespace tenon_lammps
