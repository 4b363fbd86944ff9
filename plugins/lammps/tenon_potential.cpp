#include "tenon_potential.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <iterator>
#include <sstream>

namespace tenon_lammps {
namespace {

// Working memory grows with a tile's rows, and each new number of rows needs a plan.
constexpr int kTileRowsPerThread = 128;
constexpr int kRowMultiple = 4;
// In Å.
constexpr double kLeastDistance = 1e-6;
constexpr int kMostSlots = 1 << 16;

int ceil_div(int a, int b) { return (a + b - 1) / b; }

double square_of(const Vector& v) { return v[0] * v[0] + v[1] * v[1] + v[2] * v[2]; }

bool is_nearer(const Vector& a, const Vector& b) { return square_of(a) < square_of(b); }

// LAMMPS runs one thread in each rank unless it is told otherwise.
tenon::Config config() {
  tenon::Config result;
  const auto is_set = [](const char* name) { return std::getenv(name) && *std::getenv(name); };
  if (!is_set("TENON_THREADS") && !is_set("OMP_NUM_THREADS")) result.threads(1);
  return result;
}

template <class T>
std::vector<T> words(const tenon::Model& model, const char* key) {
  const char* text = model.metadata(key);
  std::istringstream stream(text ? text : "");
  return {std::istream_iterator<T>(stream), {}};
}

template <class T>
T word(const tenon::Model& model, const char* key, T otherwise) {
  const std::vector<T> all = words<T>(model, key);
  return all.size() == 1 ? all[0] : otherwise;
}

bool has_port(const std::vector<tenon::Port>& ports, const std::string& name, int bits,
              const std::vector<int64_t>& shape) {
  return std::any_of(ports.begin(), ports.end(), [&](const tenon::Port& port) {
    return port.name == name && port.dtype.bits == bits && port.shape == shape;
  });
}

}  // namespace

Potential::Potential(const std::string& path, std::string file)
    : name(std::move(file)), model_(path, config()), session_(model_) {
  const char* interface = model_.metadata("md.interface");
  if (!interface) {
    throw std::runtime_error(name + " is a Tenon model, but no potential. Make one with " +
                             "`tenon convert MODEL.pb MODEL.tenon`.");
  }
  if (interface != std::string("1")) {
    throw std::runtime_error(name + " is a potential of interface " + interface +
                             ", and this pair style reads 1. Build it anew with a newer Tenon.");
  }
  elements = words<std::string>(model_, "md.type_map");
  precision = word<std::string>(model_, "md.precision", "");
  cutoff = word(model_, "md.cutoff", 0.0);
  frame_parameters = word(model_, "md.frame_parameters", -1);
  atom_parameters = word(model_, "md.atom_parameters", -1);
  is_tabulated = word(model_, "md.tabulated", 0);
  sel_ = words<int>(model_, "md.sel");

  const auto require = [&](bool holds) {
    if (holds) return;
    throw std::runtime_error(name + " is damaged: its metadata does not describe its graph. " +
                             "Convert the model again.");
  };
  if (elements.empty()) {
    for (int type = 0; type < type_count(); ++type) elements.push_back(std::to_string(type));
  }
  require(cutoff > 0 && !sel_.empty() && elements.size() == sel_.size());
  for (const int count : {frame_parameters, atom_parameters}) {
    require(count >= 0 && count <= kMostSlots);
  }
  for (const int count : sel_) {
    require(count >= 0 && count <= kMostSlots - slots_);
    sections_.push_back(slots_);
    slots_ += count;
  }
  const std::vector<tenon::Port> inputs = model_.inputs(), outputs = model_.outputs();
  for (int type = 0; type < type_count(); ++type) {
    const std::string tail = "_" + std::to_string(type);
    ports_.push_back({"vectors" + tail, "counts" + tail, "parameters" + tail, "energy" + tail,
                      "gradient" + tail});
    require(has_port(inputs, ports_[type].vectors, 64, {-1, slots_, 3}) &&
            has_port(outputs, ports_[type].gradient, 64, {-1, slots_, 3}) &&
            has_port(outputs, ports_[type].energy, 64, {-1}));
  }

  tile_rows_ = kTileRowsPerThread * threads();
  const size_t rows = tile_rows_;
  vectors_.resize(rows * slots_);
  occupants_.resize(rows * slots_);
  counts_.resize(rows * type_count());
  parameters_.resize(rows * (frame_parameters + atom_parameters));
}

void Potential::map_types(const std::vector<std::string>& names) {
  std::vector<int> types{-1};
  for (const std::string& element : names) {
    const auto found = std::find(elements.begin(), elements.end(), element);
    if (found == elements.end() && element != "NULL") {
      std::string known;
      for (const std::string& other : elements) known += other + ", ";
      throw std::runtime_error(name + " has no element " + element + ". Use " + known +
                               "or NULL for a type that it should not see.");
    }
    types.push_back(found == elements.end() ? -1 : static_cast<int>(found - elements.begin()));
  }
  types_ = std::move(types);
}

void Potential::evaluate(const Atoms& atoms, Tally& tally) {
  // An earlier evaluation may have ended in an error, with its rows still set.
  for (int type = 0; type < type_count(); ++type) set_rows(type, 0);
  for (int type = 0; type < type_count(); ++type) {
    centres_.clear();
    std::copy_if(atoms.centres, atoms.centres + atoms.centre_count, std::back_inserter(centres_),
                 [&](int centre) { return types_[atoms.type[centre]] == type; });
    const int count = static_cast<int>(centres_.size());
    if (count == 0) continue;
    const int rows =
        kRowMultiple * ceil_div(ceil_div(count, ceil_div(count, tile_rows_)), kRowMultiple);
    set_rows(type, rows);
    for (int first = 0; first < count; first += rows) {
      const int filled = std::min(rows, count - first);
      std::fill_n(counts_.begin(), rows * type_count(), 0);
      for (int row = 0; row < filled; ++row) gather(atoms, centres_[first + row], row);
      session_.run();
      const auto* energies = static_cast<const double*>(session_.output(ports_[type].energy).data);
      const auto* gradients =
          static_cast<const Vector*>(session_.output(ports_[type].gradient).data);
      for (int row = 0; row < filled; ++row) {
        const int centre = centres_[first + row];
        const double energy = tally.electronvolt * energies[row];
        if (!std::isfinite(energy)) {
          throw std::runtime_error(name + " gives " + atoms.name(centre) +
                                   " an energy that is not finite. Check the model, and its " +
                                   "fparam and aparam if it has any.");
        }
        tally.energy += energy;
        if (tally.atom_energies) tally.atom_energies[centre] += energy;
        scatter(atoms, centre, row, gradients, tally);
      }
    }
    set_rows(type, 0);
  }
}

// Fills a row of the tile with the neighbours of `centre`.
void Potential::gather(const Atoms& atoms, int centre, int row) {
  const auto refuse_position = [&](int index) {
    throw std::runtime_error("the position of " + atoms.name(index) + " is not finite. Check the " +
                             "starting structure, and try a shorter timestep.");
  };
  const double* own = atoms.position[centre];
  const double x = own[0], y = own[1], z = own[2], scale = 1 / atoms.angstrom;
  if (!std::isfinite(x + y + z)) refuse_position(centre);

  const int* listed = atoms.neighbours[centre];
  const int listed_count = atoms.neighbour_counts[centre];
  if (near_.size() < static_cast<size_t>(listed_count)) near_.resize(2 * listed_count);
  const double limit = cutoff * cutoff;
  int count = 0;
  for (int k = 0; k < listed_count; ++k) {
    const int index = listed[k] & atoms.index_mask;
    const double* other = atoms.position[index];
    const Vector d{(other[0] - x) * scale, (other[1] - y) * scale, (other[2] - z) * scale};
    const double square = square_of(d);
    // No branch, since about half of a list lies beyond the cutoff. A NaN is kept.
    near_[count] = {d, square, index};
    count += !(square >= limit);
  }

  int32_t* counts = &counts_[static_cast<size_t>(row) * type_count()];
  const size_t start = static_cast<size_t>(row) * slots_;
  for (int k = 0; k < count; ++k) {
    const auto& [vector, square, index] = near_[k];
    const int type = types_[atoms.type[index]];
    if (type < 0) continue;
    if (!(square >= kLeastDistance * kLeastDistance)) {
      if (std::isnan(square)) refuse_position(index);
      throw std::runtime_error(atoms.name(centre) + " and " + atoms.name(index) +
                               " overlap. Remove one, as `delete_atoms overlap` does.");
    }
    size_t slot = start + sections_[type];
    if (counts[type] < sel_[type]) {
      slot += counts[type]++;
    } else {
      note_crowding(atoms, centre, type);
      const Vector* section = &vectors_[slot];
      const Vector* farthest = std::max_element(section, section + sel_[type], is_nearer);
      if (sel_[type] == 0 || !is_nearer(vector, *farthest)) continue;
      slot += farthest - section;
    }
    vectors_[slot] = vector;
    occupants_[slot] = index;
  }

  double* parameters = parameters_.data() + row * (frame_parameters + atom_parameters);
  parameters = std::copy_n(atoms.frame_parameters, frame_parameters, parameters);
  std::copy_n(atoms.atom_parameters + centre * atoms.atom_stride, atom_parameters, parameters);
}

void Potential::note_crowding(const Atoms& atoms, int centre, int type) {
  if (!crowding.empty()) return;
  crowding = atoms.name(centre) + " has more than " + std::to_string(sel_[type]) +
             " neighbours of type " + elements[type] + ", the sel of " + name +
             ". The nearest are kept, so energy is not conserved. Train with a larger sel.";
}

// Only one type has rows at a time, so all of them share the buffers.
void Potential::set_rows(int type, int64_t rows) {
  const auto set = [&](const std::string& port, auto& values, DLDataType dtype, auto... sizes) {
    int64_t shape[] = {rows, sizes...};
    session_.set_input(port, {values.data(),
                              {kDLCPU, 0},
                              static_cast<int32_t>(std::size(shape)),
                              dtype,
                              shape,
                              nullptr,
                              0});
  };
  constexpr DLDataType kFloat64{kDLFloat, 64, 1}, kInt32{kDLInt, 32, 1};
  set(ports_[type].vectors, vectors_, kFloat64, slots_, 3);
  set(ports_[type].counts, counts_, kInt32, type_count());
  if (parameters_.empty()) return;
  set(ports_[type].parameters, parameters_, kFloat64, frame_parameters + atom_parameters);
}

// As in DeePMD-kit, a pair's virial goes wholly to the neighbour.
void Potential::scatter(const Atoms& atoms, int centre, int row, const Vector* gradients,
                        Tally& tally) {
  const double to_force = -tally.electronvolt / atoms.angstrom, to_virial = -tally.electronvolt;
  Vector pull{};
  Virial sum{};
  for (int type = 0; type < type_count(); ++type) {
    const size_t first = static_cast<size_t>(row) * slots_ + sections_[type];
    const size_t last = first + counts_[static_cast<size_t>(row) * type_count() + type];
    for (size_t slot = first; slot < last; ++slot) {
      const Vector gradient = gradients[slot];
      double* force = tally.forces + 3 * static_cast<size_t>(occupants_[slot]);
      for (int a = 0; a < 3; ++a) {
        force[a] += to_force * gradient[a];
        pull[a] += gradient[a];
      }
    }
    for (size_t slot = first; tally.wants_virial && slot < last; ++slot) {
      for (int a = 0; a < 3; ++a) {
        for (int b = 0; b < 3; ++b) sum[3 * a + b] += gradients[slot][a] * vectors_[slot][b];
      }
    }
    for (size_t slot = first; tally.atom_virials && slot < last; ++slot) {
      Virial& virial = tally.atom_virials[occupants_[slot]];
      for (int k = 0; k < 9; ++k) {
        virial[k] += to_virial * gradients[slot][k / 3] * vectors_[slot][k % 3];
      }
    }
  }
  double* force = tally.forces + 3 * static_cast<size_t>(centre);
  for (int a = 0; a < 3; ++a) force[a] -= to_force * pull[a];
  for (int k = 0; k < 9; ++k) tally.virial[k] += to_virial * sum[k];
}

}  // namespace tenon_lammps
