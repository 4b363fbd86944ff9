// Evaluates a potential's .tenon file on a neighbour list. This code does not depend on LAMMPS.
//
// The centre atoms of each type run in tiles. For each tile, `gather` copies the vectors to the
// neighbours within the cutoff into the graph's slots, the graph gives each atom's energy and its
// gradient for each slot, and `scatter` adds those gradients to the forces and the virial.
#pragma once

#include <tenon/tenon.hpp>

#include <array>
#include <functional>
#include <string>
#include <vector>

namespace tenon_lammps {

using Vector = std::array<double, 3>;
// A row-major 3 x 3 matrix. The row is the force's component, and the column is the separation's.
using Virial = std::array<double, 9>;

// One rank's local and ghost atoms, with a full neighbour list for the local atoms.
struct AtomView {
  const double* const* position;
  const int* type;
  int centre_count;
  const int* centres;
  const int* neighbour_counts;
  const int* const* neighbours;
  // The bits of a neighbour list entry that hold the atom's index.
  int index_mask;
  // One Å in the caller's unit of length.
  double angstrom;
  // Null selects each model's `default_fparam`.
  const double* fparam;
  // The parameters of atom i start at `aparam + i * aparam_stride`.
  const double* aparam;
  size_t aparam_stride;
  // Returns the name by which error messages refer to the atom at an index.
  std::function<std::string(int)> name;
};

// The sums that an evaluation adds to. `electronvolt` is one eV in the caller's unit of energy.
// `atom_energies` and `atom_virials` are null if they are not needed.
struct Accumulator {
  double electronvolt = 1;
  double* forces = nullptr;
  double* atom_energies = nullptr;
  Virial* atom_virials = nullptr;
  bool needs_virial = false;
  double energy = 0;
  Virial virial{};
};

class Potential {
 public:
  // `name` is the file that the user named. `path` is that file, or its converted copy.
  Potential(const std::string& path, std::string name);

  // Sets the element of each of the caller's types, which count from 1. NULL types are ignored.
  void map_types(const std::vector<std::string>& names);
  void evaluate(const AtomView& atoms, Accumulator& totals);

  int type_count() const { return static_cast<int>(sel_.size()); }
  int threads() const { return model_.threads(); }

  std::string name, precision;
  // A model without element names has the names 0, 1, and so on.
  std::vector<std::string> elements;
  double cutoff;
  int numb_fparam, numb_aparam;
  // Empty if the model has no default.
  std::vector<double> default_fparam;
  bool is_tabulated;
  // Empty until an atom has more neighbours than `sel`. Then it describes the first such atom.
  std::string sel_warning;

 private:
  struct Ports {
    std::string vectors, counts, parameters, energy, gradient;
  };
  struct Candidate {
    Vector vector;
    double distance_squared;
    int index;
  };

  void gather(const AtomView& atoms, int centre, int row);
  void record_sel_warning(const AtomView& atoms, int centre, int type);
  void set_rows(int type, int64_t rows);
  void scatter(const AtomView& atoms, int centre, int row, const Vector* gradients,
               Accumulator& totals);

  tenon::Model model_;
  tenon::Session session_;
  std::vector<Ports> ports_;
  // For each neighbour type, its number of slots and the index of its first slot.
  std::vector<int> sel_, section_starts_;
  int slots_ = 0, tile_rows_;
  // Maps each of the caller's types to the model's type, or to -1.
  std::vector<int> type_map_;

  std::vector<int> centres_;
  std::vector<Candidate> candidates_;
  // One tile's inputs, and the atom in each of its slots.
  std::vector<Vector> vectors_;
  std::vector<int32_t> counts_;
  std::vector<double> parameters_;
  std::vector<int> slot_atoms_;
};

}  // namespace tenon_lammps
