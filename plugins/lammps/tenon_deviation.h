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
  // A file that this process has opened before is appended to, whatever `appends` says.
  DeviationFile(LAMMPS_NS::LAMMPS* lmp, Options options, bool appends);

  // Whether the current run has already written a line for the current step.
  bool repeats_step() const;

  // Collective. Writes this step's line, in place of an earlier one. Monte Carlo moves and line
  // searches evaluate trials first, so the step's last evaluation is of the accepted frame.
  //
  // For each model, `forces` holds the total force on each
  // local atom, ghost contributions included, and `virials` holds this rank's part of the virial.
  // Both are in LAMMPS's units.
  void write(const std::vector<std::vector<double>>& forces, std::vector<Virial> virials,
             double electronvolt);

 private:
  // Returns, on rank 0, the values of all atoms in the order of their IDs.
  std::vector<double> gather(const std::vector<double>& local_values) const;
  void truncate(long size);
  void flush();

  Options options_;
  std::unique_ptr<FILE, int (*)(FILE*)> file_{nullptr, std::fclose};
  // The step of the last line, and the offset in the file at which that line starts.
  int64_t last_step_ = -1;
  long last_line_offset_ = -1;
};

}  // namespace tenon_lammps
