// A potential's .tenon file, evaluated over a neighbour list. Nothing here knows LAMMPS.
#pragma once

#include <tenon/tenon.hpp>

#include <array>
#include <functional>
#include <string>
#include <vector>

namespace tenon_lammps {

using Vector = std::array<double, 3>;
// Row-major. The row is the force's direction, and the column is the separation's.
using Virial = std::array<double, 9>;

// One rank's atoms, ghosts included, and a full neighbour list of those that it owns.
struct Atoms {
  const double* const* position;
  const int* type;
  int centre_count;
  const int* centres;
  const int* neighbour_counts;
  const int* const* neighbours;
  // The bits of a neighbour's entry that are its index.
  int index_mask;
  double angstrom;
  const double* frame_parameters;
  // Atom i has `atom_parameters + i * atom_stride`.
  const double* atom_parameters;
  size_t atom_stride;
  // What an error calls the atom at an index.
  std::function<std::string(int)> name;
};

// What an evaluation adds to, in units of `electronvolt`. A null array is not wanted.
struct Tally {
  double electronvolt = 1;
  double* forces = nullptr;
  double* atom_energies = nullptr;
  Virial* atom_virials = nullptr;
  bool wants_virial = false;
  double energy = 0;
  Virial virial{};
};

class Potential {
 public:
  // `name` is the file as the user gave it, which `path` may be a conversion of.
  Potential(const std::string& path, std::string name);

  // Names the element of each of the caller's types, which count from 1. NULL is no atom at all.
  void map_types(const std::vector<std::string>& names);
  void evaluate(const Atoms& atoms, Tally& tally);

  int type_count() const { return static_cast<int>(sel_.size()); }
  int threads() const { return model_.threads(); }

  std::string name, precision;
  // A model that names no elements has 0, 1, and so on.
  std::vector<std::string> elements;
  double cutoff;
  int frame_parameters, atom_parameters;
  bool is_tabulated;
  // Says which `sel` was first too small, once one has been.
  std::string crowding;

 private:
  struct Ports {
    std::string vectors, counts, parameters, energy, gradient;
  };
  struct Near {
    Vector vector;
    double square;
    int index;
  };

  void gather(const Atoms& atoms, int centre, int row);
  void note_crowding(const Atoms& atoms, int centre, int type);
  void set_rows(int type, int64_t rows);
  void scatter(const Atoms& atoms, int centre, int row, const Vector* gradients, Tally& tally);

  tenon::Model model_;
  tenon::Session session_;
  std::vector<Ports> ports_;
  // For each type of neighbour, the number of its slots and the first of them.
  std::vector<int> sel_, sections_;
  int slots_ = 0, tile_rows_;
  // The model's type for each of the caller's, or -1.
  std::vector<int> types_;

  std::vector<int> centres_;
  std::vector<Near> near_;
  // One tile's inputs, and the atom in each of its slots.
  std::vector<Vector> vectors_;
  std::vector<int32_t> counts_;
  std::vector<double> parameters_;
  std::vector<int> occupants_;
};

}  // namespace tenon_lammps
