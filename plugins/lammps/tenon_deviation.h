// Writes the model deviation file, with DeePMD-kit's columns. Only rank 0 opens it.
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

  // Collective. Writes this step's line. For each model, `forces` holds the total force on each
  // local atom, ghost contributions included, and `virials` holds this rank's part of the virial.
  // Both are in LAMMPS's units.
  void write(const std::vector<std::vector<double>>& forces, std::vector<Virial> virials,
             double electronvolt);

 private:
  // Returns, on rank 0, the values of all atoms in the order of their IDs.
  std::vector<double> gather(const std::vector<double>& local_values) const;
  void flush();

  Options options_;
  std::unique_ptr<FILE, int (*)(FILE*)> file_{nullptr, std::fclose};
};

}  // namespace tenon_lammps
