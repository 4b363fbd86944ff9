// The file of model deviations, in DeePMD-kit's columns. Only the first rank has it open.
#pragma once

#include <cstdio>
#include <memory>
#include <vector>

#include "pointers.h"
#include "tenon_options.h"
#include "tenon_potential.h"

namespace tenon_lammps {

class DeviationFile : protected LAMMPS_NS::Pointers {
 public:
  DeviationFile(LAMMPS_NS::LAMMPS* lmp, Options options, bool appends);

  // Writes this step's line, on all ranks together. `forces` has for each model the whole force on
  // each of this rank's atoms, and `virials` this rank's share. Both are in LAMMPS's units.
  void write(const std::vector<std::vector<double>>& forces, std::vector<Virial> virials,
             double electronvolt);

 private:
  // Each atom's value in the order of their IDs, on the first rank.
  std::vector<double> gather(const std::vector<double>& own) const;
  void flush();

  Options options_;
  std::unique_ptr<FILE, int (*)(FILE*)> file_{nullptr, std::fclose};
};

}  // namespace tenon_lammps
