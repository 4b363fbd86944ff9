#include "tenon_potential.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <iterator>
#include <sstream>

namespace tenon_lammps {
namespace {

// Working memory grows with the rows of a tile. Each new row count needs a new execution plan, so
// counts are rounded up to a multiple of kRowMultiple.
constexpr int kTileRowsPerThread = 128;
constexpr int kRowMultiple = 4;
// Atoms nearer than this, in Å, count as overlapping.
constexpr double kMinDistance = 1e-6;
constexpr int kMaxSlots = 1 << 16;

int ceil_div(int a, int b) { return (a + b - 1) / b; }

double squared_norm(const Vector& v) { return v[0] * v[0] + v[1] * v[1] + v[2] * v[2]; }

bool is_nearer(const Vector& a, const Vector& b) { return squared_norm(a) < squared_norm(b); }

// Like LAMMPS, this uses one thread in each rank unless the environment asks for more.
tenon::Config model_config() {
  tenon::Config result;
  const auto is_set = [](const char* name) { return std::getenv(name) && *std::getenv(name); };
  if (!is_set("TENON_THREADS") && !is_set("OMP_NUM_THREADS")) result.threads(1);
  return result;
}

template <class T>
std::vector<T> metadata_list(const tenon::Model& model, const char* key) {
  const char* text = model.metadata(key);
  std::istringstream stream(text ? text : "");
  return {std::istream_iterator<T>(stream), {}};
}

template <class T>
T metadata_value(const tenon::Model& model, const char* key, T fallback) {
  const std::vector<T> all = metadata_list<T>(model, key);
  return all.size() == 1 ? all[0] : fallback;
}

bool has_port(const std::vector<tenon::Port>& ports, const std::string& name, int bits,
              const std::vector<int64_t>& shape) {
  return std::any_of(ports.begin(), ports.end(), [&](const tenon::Port& port) {
    return port.name == name && port.dtype.bits == bits && port.shape == shape;
  });
}

}  // namespace

Potential::Potential(const std::string& path, std::string file)
    : name(std::move(file)), model_(path, model_config()), session_(model_) {
  const char* interface = model_.metadata("md.interface");
  if (!interface) {
    throw std::runtime_error(name +
                             " is a Tenon model, but not a potential. Name a DeePMD-kit model, or "
                             "a .tenon file made from one.");
  }
  if (interface != std::string("1")) {
    throw std::runtime_error(
        name + " is a potential of interface version " + interface +
        ", and this pair style reads version 1. Rebuild the style with a newer Tenon.");
  }
  elements = metadata_list<std::string>(model_, "md.type_map");
  precision = metadata_value<std::string>(model_, "md.precision", "");
  cutoff = metadata_value(model_, "md.cutoff", 0.0);
  numb_fparam = metadata_value(model_, "md.frame_parameters", -1);
  numb_aparam = metadata_value(model_, "md.atom_parameters", -1);
  default_fparam = metadata_list<double>(model_, "md.default_fparam");
  is_tabulated = metadata_value(model_, "md.tabulated", 0);
  sel_ = metadata_list<int>(model_, "md.sel");

  const auto require = [&](bool condition) {
    if (condition) return;
    throw std::runtime_error(name + " is damaged: its metadata does not describe its graph. " +
                             "Convert the model again.");
  };
  if (elements.empty()) {
    for (int type = 0; type < type_count(); ++type) elements.push_back(std::to_string(type));
  }
  require(cutoff > 0 && !sel_.empty() && elements.size() == sel_.size());
  for (const int count : {numb_fparam, numb_aparam}) {
    require(count >= 0 && count <= kMaxSlots);
  }
  require(default_fparam.empty() || static_cast<int>(default_fparam.size()) == numb_fparam);
  for (const int count : sel_) {
    require(count >= 0 && count <= kMaxSlots - slots_);
    section_starts_.push_back(slots_);
    slots_ += count;
  }
  const std::vector<tenon::Port> inputs = model_.inputs(), outputs = model_.outputs();
  for (int type = 0; type < type_count(); ++type) {
    const std::string suffix = "_" + std::to_string(type);
    ports_.push_back({"vectors" + suffix, "counts" + suffix, "parameters" + suffix,
                      "energy" + suffix, "gradient" + suffix});
    require(has_port(inputs, ports_[type].vectors, 64, {-1, slots_, 3}) &&
            has_port(outputs, ports_[type].gradient, 64, {-1, slots_, 3}) &&
            has_port(outputs, ports_[type].energy, 64, {-1}));
  }

  tile_rows_ = kTileRowsPerThread * threads();
  const size_t rows = tile_rows_;
  vectors_.resize(rows * slots_);
  slot_atoms_.resize(rows * slots_);
  counts_.resize(rows * type_count());
  parameters_.resize(rows * (numb_fparam + numb_aparam));
}

void Potential::map_types(const std::vector<std::string>& names) {
  std::vector<int> types{-1};
  for (const std::string& element : names) {
    const auto found = std::find(elements.begin(), elements.end(), element);
    if (found == elements.end() && element != "NULL") {
      std::string known;
      for (const std::string& other : elements) known += other + ", ";
      throw std::runtime_error(name + " has no element " + element + ". Use " + known +
                               "or NULL for a type that it should ignore.");
    }
    types.push_back(found == elements.end() ? -1 : static_cast<int>(found - elements.begin()));
  }
  type_map_ = std::move(types);
}

void Potential::evaluate(const AtomView& atoms, Accumulator& totals) {
  // An earlier evaluation may have thrown, leaving a type's inputs bound with rows.
  for (int type = 0; type < type_count(); ++type) set_rows(type, 0);
  for (int type = 0; type < type_count(); ++type) {
    centres_.clear();
    std::copy_if(atoms.centres, atoms.centres + atoms.centre_count, std::back_inserter(centres_),
                 [&](int centre) { return type_map_[atoms.type[centre]] == type; });
    const int count = static_cast<int>(centres_.size());
    if (count == 0) continue;
    // Use as few tiles as possible, all of the same size.
    const int num_tiles = ceil_div(count, tile_rows_);
    const int rows = kRowMultiple * ceil_div(ceil_div(count, num_tiles), kRowMultiple);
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
        const double energy = totals.electronvolt * energies[row];
        if (!std::isfinite(energy)) {
          throw std::runtime_error(name + " gives " + atoms.name(centre) +
                                   " an energy that is not finite. Check the model, and its " +
                                   "fparam and aparam if it has any.");
        }
        totals.energy += energy;
        if (totals.atom_energies) totals.atom_energies[centre] += energy;
        scatter(atoms, centre, row, gradients, totals);
      }
    }
    set_rows(type, 0);
  }
}

// Fills a row of the tile with the neighbours of `centre`.
void Potential::gather(const AtomView& atoms, int centre, int row) {
  const auto refuse_position = [&](int index) {
    throw std::runtime_error("the position of " + atoms.name(index) + " is not finite. Check the " +
                             "starting structure, and try a shorter timestep.");
  };
  const double* centre_position = atoms.position[centre];
  const double x = centre_position[0], y = centre_position[1], z = centre_position[2];
  const double scale = 1 / atoms.angstrom;
  if (!std::isfinite(x + y + z)) refuse_position(centre);

  const int* listed = atoms.neighbours[centre];
  const int listed_count = atoms.neighbour_counts[centre];
  if (candidates_.size() < static_cast<size_t>(listed_count)) candidates_.resize(2 * listed_count);
  const double cutoff_squared = cutoff * cutoff;
  int count = 0;
  for (int k = 0; k < listed_count; ++k) {
    const int index = listed[k] & atoms.index_mask;
    const double* other = atoms.position[index];
    const Vector d{(other[0] - x) * scale, (other[1] - y) * scale, (other[2] - z) * scale};
    const double distance_squared = squared_norm(d);
    // This is branchless, because about half of the neighbours are beyond the cutoff,
    // unpredictably. A NaN is kept, to be reported below.
    candidates_[count] = {d, distance_squared, index};
    count += !(distance_squared >= cutoff_squared);
  }

  int32_t* counts = &counts_[static_cast<size_t>(row) * type_count()];
  const size_t start = static_cast<size_t>(row) * slots_;
  for (int k = 0; k < count; ++k) {
    const auto& [vector, distance_squared, index] = candidates_[k];
    const int type = type_map_[atoms.type[index]];
    if (type < 0) continue;
    if (!(distance_squared >= kMinDistance * kMinDistance)) {
      if (std::isnan(distance_squared)) refuse_position(index);
      throw std::runtime_error(atoms.name(centre) + " and " + atoms.name(index) +
                               " overlap. Remove one, as `delete_atoms overlap` does.");
    }
    size_t slot = start + section_starts_[type];
    if (counts[type] < sel_[type]) {
      slot += counts[type]++;
    } else {
      record_sel_warning(atoms, centre, type);
      const Vector* section = &vectors_[slot];
      const Vector* farthest = std::max_element(section, section + sel_[type], is_nearer);
      if (sel_[type] == 0 || !is_nearer(vector, *farthest)) continue;
      slot += farthest - section;
    }
    vectors_[slot] = vector;
    slot_atoms_[slot] = index;
  }

  double* parameters = parameters_.data() + row * (numb_fparam + numb_aparam);
  parameters =
      std::copy_n(atoms.fparam ? atoms.fparam : default_fparam.data(), numb_fparam, parameters);
  std::copy_n(atoms.aparam + centre * atoms.aparam_stride, numb_aparam, parameters);
}

void Potential::record_sel_warning(const AtomView& atoms, int centre, int type) {
  if (!sel_warning.empty()) return;
  sel_warning = atoms.name(centre) + " has more than " + std::to_string(sel_[type]) +
                " neighbours of type " + elements[type] + ", the sel of " + name +
                ". The nearest are kept, so energy is not conserved. Train with a larger sel.";
}

// Binds the graph's inputs for a type to `rows` rows of the buffers. Only one type has rows at a
// time, so all types share the buffers.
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
  set(ports_[type].parameters, parameters_, kFloat64, numb_fparam + numb_aparam);
}

// Adds a row's gradients to the forces and virials. As in DeePMD-kit, the whole virial of a pair is
// assigned to the neighbour.
void Potential::scatter(const AtomView& atoms, int centre, int row, const Vector* gradients,
                        Accumulator& totals) {
  const double to_force = -totals.electronvolt / atoms.angstrom;
  const double to_virial = -totals.electronvolt;
  Vector gradient_sum{};
  Virial virial_sum{};
  for (int type = 0; type < type_count(); ++type) {
    const size_t first = static_cast<size_t>(row) * slots_ + section_starts_[type];
    const size_t last = first + counts_[static_cast<size_t>(row) * type_count() + type];
    for (size_t slot = first; slot < last; ++slot) {
      const Vector gradient = gradients[slot];
      double* force = totals.forces + 3 * static_cast<size_t>(slot_atoms_[slot]);
      for (int a = 0; a < 3; ++a) {
        force[a] += to_force * gradient[a];
        gradient_sum[a] += gradient[a];
      }
    }
    for (size_t slot = first; totals.needs_virial && slot < last; ++slot) {
      for (int a = 0; a < 3; ++a) {
        for (int b = 0; b < 3; ++b) virial_sum[3 * a + b] += gradients[slot][a] * vectors_[slot][b];
      }
    }
    for (size_t slot = first; totals.atom_virials && slot < last; ++slot) {
      Virial& virial = totals.atom_virials[slot_atoms_[slot]];
      for (int k = 0; k < 9; ++k) {
        virial[k] += to_virial * gradients[slot][k / 3] * vectors_[slot][k % 3];
      }
    }
  }
  double* force = totals.forces + 3 * static_cast<size_t>(centre);
  for (int a = 0; a < 3; ++a) force[a] -= to_force * gradient_sum[a];
  for (int k = 0; k < 9; ++k) totals.virial[k] += to_virial * virial_sum[k];
}

}  // namespace tenon_lammps
