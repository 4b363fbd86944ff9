// Evaluates a potential's .tenon file on a neighbour list. This code does not depend on LAMMPS.
//
// The centre atoms run in tiles. For each tile, `gather` copies the vectors to the neighbours
// within the cutoff into the graph's slots, the graph gives each atom's energy and its gradient for
// each slot, and `scatter` adds those gradients to the forces and the virial.
//
// A row's slots are divided into sections. In the layout by type, each type has a section, and its
// own inputs and outputs for centre atoms of that type. The mixed layout has one section and one
// set of inputs and outputs for all types, and passes the types to the graph.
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
    std::string vectors, counts, neighbour_types, atom_types, parameters, energy, gradient;
  };
  struct Candidate {
    Vector vector;
    double distance_squared;
    int index, type;
  };

  int section_count() const { return static_cast<int>(sel_.size()); }
  // Returns the section of one of the model's types, or -1 for an ignored type.
  int section_of(int type) const { return is_mixed_ && type > 0 ? 0 : type; }

  void read_metadata();
  void find_ports();
  void require_intact(bool condition) const;
  void run_tile(const AtomView& atoms, int section, const int* centres, int filled, int rows,
                Accumulator& totals);
  int find_candidates(const AtomView& atoms, int centre);
  void gather(const AtomView& atoms, int centre, int row);
  int fill_slots(int row, int count);
  void record_sel_warning(const AtomView& atoms, int centre, int section);
  void set_rows(int section, int64_t rows);
  void scatter(const AtomView& atoms, int centre, int row, const Vector* gradients,
               Accumulator& totals);

  tenon::Model model_;
  tenon::Session session_;
  std::vector<Ports> ports_;
  // The file's `md.mixed_types`, `md.sorted` and `md.nearest_overall`.
  bool is_mixed_, is_sorted_, nearest_overall_;
  // For each section, its number of slots and the index of its first slot.
  std::vector<int> sel_, section_starts_;
  int slots_ = 0, tile_rows_;
  // Maps each of the caller's types to the model's type, or to -1.
  std::vector<int> type_map_;

  std::vector<int> centres_;
  std::vector<Candidate> candidates_;
  // One tile's inputs, and the atom in each of its slots.
  std::vector<Vector> vectors_;
  std::vector<int32_t> counts_, neighbour_types_, atom_types_;
  std::vector<double> parameters_;
  std::vector<int> slot_atoms_;
};

}  // namespace tenon_lammps
