#include "tenon_potential.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <iterator>
#include <sstream>
#include <tuple>

namespace tenon_lammps {
namespace {

// Working memory grows with the rows of a tile. With fewer, more time goes to reading the weights.
constexpr int kTileRowsPerThread = 128;
// A model with a large `sel` gets fewer rows, so that a tile's arrays stay near the cache's size.
constexpr int kTileSlotsPerThread = 1 << 15;
// The matmuls of a tile with fewer rows than this would not use packed weights, which is slower.
constexpr int kMinTileRows = 5;
// Atoms nearer than this, in Å, count as overlapping.
constexpr double kMinDistance = 1e-6;
constexpr int kMaxSlots = 1 << 16;
constexpr DLDataType kFloat64{kDLFloat, 64, 1}, kInt32{kDLInt, 32, 1};

int ceil_div(int a, int b) { return (a + b - 1) / b; }

// Each new row count needs a new execution plan, and padding rows cost as much as atoms. So counts
// are rounded up to five significant bits.
int padded_rows(int rows) {
  int step = 1;
  while (rows > 32 * step) step *= 2;
  return std::max(step * ceil_div(rows, step), kMinTileRows);
}

double squared_norm(const Vector& v) { return v[0] * v[0] + v[1] * v[1] + v[2] * v[2]; }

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

bool has_port(const std::vector<tenon::Port>& ports, const std::string& name, DLDataType dtype,
              const std::vector<int64_t>& shape) {
  return std::any_of(ports.begin(), ports.end(), [&](const tenon::Port& port) {
    return port.name == name && port.dtype.code == dtype.code && port.dtype.bits == dtype.bits &&
           port.shape == shape;
  });
}

[[noreturn]] void refuse_position(const AtomView& atoms, int index) {
  throw std::runtime_error("the position of " + atoms.name(index) + " is not finite. Check the " +
                           "starting structure, and try a shorter timestep.");
}

}  // namespace

Potential::Potential(const std::string& path, std::string file)
    : name(std::move(file)), model_(path, model_config()), session_(model_) {
  read_metadata();
  find_ports();
  tile_rows_ =
      threads() * std::clamp(kTileSlotsPerThread / slots_, kMinTileRows, kTileRowsPerThread);
  const size_t rows = tile_rows_;
  vectors_.resize(rows * slots_);
  slot_atoms_.resize(rows * slots_);
  neighbour_types_.resize(rows * slots_);
  atom_types_.resize(rows);
  counts_.resize(rows * section_count());
  parameters_.resize(rows * (numb_fparam + numb_aparam));
}

void Potential::require_intact(bool condition) const {
  if (condition) return;
  throw std::runtime_error(name + " is damaged: its metadata does not describe its graph. " +
                           "Convert the model again.");
}

void Potential::read_metadata() {
  const char* interface = model_.metadata("md.interface");
  if (!interface) {
    throw std::runtime_error(name +
                             " is a Tenon model, but not a potential. Name a DeePMD-kit model, or "
                             "a .tenon file made from one.");
  }
  if (interface != std::string("1") && interface != std::string("2")) {
    throw std::runtime_error(
        name + " is a potential of interface version " + interface +
        ", and this pair style reads versions 1 and 2. Rebuild the style with a newer Tenon.");
  }
  const auto flag = [&](const char* key) {
    const char* text = model_.metadata(key);
    const std::string value = text ? text : "0";
    require_intact(value == "0" || value == "1");
    return value == "1";
  };
  is_mixed_ = flag("md.mixed_types");
  is_sorted_ = flag("md.sorted");
  nearest_overall_ = flag("md.nearest_overall");
  elements = metadata_list<std::string>(model_, "md.type_map");
  precision = metadata_value<std::string>(model_, "md.precision", "");
  cutoff = metadata_value(model_, "md.cutoff", 0.0);
  numb_fparam = metadata_value(model_, "md.frame_parameters", -1);
  numb_aparam = metadata_value(model_, "md.atom_parameters", -1);
  default_fparam = metadata_list<double>(model_, "md.default_fparam");
  is_tabulated = metadata_value(model_, "md.tabulated", 0);
  sel_ = metadata_list<int>(model_, "md.sel");

  if (elements.empty() && !is_mixed_) {
    for (int type = 0; type < section_count(); ++type) elements.push_back(std::to_string(type));
  }
  require_intact(cutoff > 0 && !elements.empty());
  require_intact(sel_.size() == (is_mixed_ ? 1 : elements.size()));
  for (const int count : {numb_fparam, numb_aparam}) {
    require_intact(count >= 0 && count <= kMaxSlots);
  }
  require_intact(default_fparam.empty() || static_cast<int>(default_fparam.size()) == numb_fparam);
  for (const int count : sel_) {
    require_intact(count >= 0 && count <= kMaxSlots - slots_);
    section_starts_.push_back(slots_);
    slots_ += count;
  }
  require_intact(slots_ > 0);
}

// Names the graph's inputs and outputs, and checks that they are the ones the metadata describes.
void Potential::find_ports() {
  const std::vector<tenon::Port> inputs = model_.inputs(), outputs = model_.outputs();
  size_t input_count = 0;
  const auto input = [&](const std::string& port, DLDataType dtype, auto... sizes) {
    require_intact(has_port(inputs, port, dtype, {-1, sizes...}));
    ++input_count;
    return port;
  };
  const auto output = [&](const std::string& port, auto... sizes) {
    require_intact(has_port(outputs, port, kFloat64, {-1, sizes...}));
    return port;
  };
  for (int section = 0; section < section_count(); ++section) {
    const std::string suffix = is_mixed_ ? "" : "_" + std::to_string(section);
    Ports& ports = ports_.emplace_back();
    ports.vectors = input("vectors" + suffix, kFloat64, slots_, 3);
    if (is_mixed_) {
      ports.neighbour_types = input("neighbour_types", kInt32, slots_);
      ports.atom_types = input("atom_types", kInt32);
    } else {
      ports.counts = input("counts" + suffix, kInt32, section_count());
    }
    if (const int count = numb_fparam + numb_aparam) {
      ports.parameters = input("parameters" + suffix, kFloat64, count);
    }
    ports.energy = output("energy" + suffix);
    ports.gradient = output("gradient" + suffix, slots_, 3);
  }
  require_intact(input_count == inputs.size());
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
  // An earlier evaluation may have thrown, leaving a section's inputs bound with rows.
  for (int section = 0; section < section_count(); ++section) set_rows(section, 0);
  for (int section = 0; section < section_count(); ++section) {
    centres_.clear();
    std::copy_if(atoms.centres, atoms.centres + atoms.centre_count, std::back_inserter(centres_),
                 [&](int centre) { return section_of(type_map_[atoms.type[centre]]) == section; });
    const int count = static_cast<int>(centres_.size());
    if (count == 0) continue;
    // Use as few tiles as possible, all of the same size.
    const int num_tiles = ceil_div(count, tile_rows_);
    const int rows = std::min(padded_rows(ceil_div(count, num_tiles)), tile_rows_);
    set_rows(section, rows);
    for (int first = 0; first < count; first += rows) {
      run_tile(atoms, section, &centres_[first], std::min(rows, count - first), rows, totals);
    }
    set_rows(section, 0);
  }
}

// Evaluates `filled` centre atoms. The tile's other rows are padding, with no neighbours.
void Potential::run_tile(const AtomView& atoms, int section, const int* centres, int filled,
                         int rows, Accumulator& totals) {
  for (int row = 0; row < filled; ++row) gather(atoms, centres[row], row);
  for (int row = filled; row < rows; ++row) fill_slots(row, 0);
  session_.run();
  const auto* energies = static_cast<const double*>(session_.output(ports_[section].energy).data);
  const auto* gradients =
      static_cast<const Vector*>(session_.output(ports_[section].gradient).data);
  for (int row = 0; row < filled; ++row) {
    const int centre = centres[row];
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

// Puts the neighbours of `centre` within the cutoff at the start of `candidates_`, and returns
// their number.
int Potential::find_candidates(const AtomView& atoms, int centre) {
  const double* centre_position = atoms.position[centre];
  const double x = centre_position[0], y = centre_position[1], z = centre_position[2];
  const double scale = 1 / atoms.angstrom;
  if (!std::isfinite(x + y + z)) refuse_position(atoms, centre);

  const int* listed = atoms.neighbours[centre];
  const int listed_count = atoms.neighbour_counts[centre];
  if (candidates_.size() < static_cast<size_t>(listed_count)) candidates_.resize(2 * listed_count);
  const double cutoff_squared = cutoff * cutoff;
  int count = 0;
  for (int k = 0; k < listed_count; ++k) {
    const int index = listed[k] & atoms.index_mask;
    const int type = type_map_[atoms.type[index]];
    const double* other = atoms.position[index];
    const Vector d{(other[0] - x) * scale, (other[1] - y) * scale, (other[2] - z) * scale};
    const double distance_squared = squared_norm(d);
    if (!(distance_squared >= kMinDistance * kMinDistance) && type >= 0) {
      if (std::isnan(distance_squared)) refuse_position(atoms, index);
      throw std::runtime_error(atoms.name(centre) + " and " + atoms.name(index) +
                               " overlap. Remove one, as `delete_atoms overlap` does.");
    }
    // This is branchless, because about half of the neighbours are beyond the cutoff,
    // unpredictably.
    candidates_[count] = {d, distance_squared, index, type};
    count += (distance_squared < cutoff_squared) & (type >= 0);
  }
  return count;
}

// Fills a row of the tile with the neighbours and the parameters of `centre`.
void Potential::gather(const AtomView& atoms, int centre, int row) {
  const int count = find_candidates(atoms, centre);
  // The order matters only if the graph needs it, or if some neighbours get no slot.
  const int full_section = fill_slots(row, count);
  if (full_section >= 0) record_sel_warning(atoms, centre, full_section);
  if (full_section >= 0 || is_sorted_) {
    std::sort(candidates_.begin(), candidates_.begin() + count,
              [](const Candidate& a, const Candidate& b) {
                return std::tie(a.distance_squared, a.index) <
                       std::tie(b.distance_squared, b.index);
              });
    fill_slots(row, nearest_overall_ ? std::min(count, slots_) : count);
  }
  atom_types_[row] = type_map_[atoms.type[centre]];
  double* parameters = parameters_.data() + static_cast<size_t>(row) * (numb_fparam + numb_aparam);
  parameters =
      std::copy_n(atoms.fparam ? atoms.fparam : default_fparam.data(), numb_fparam, parameters);
  std::copy_n(atoms.aparam + centre * atoms.aparam_stride, numb_aparam, parameters);
}

// Gives a row's slots to the first `count` candidates, in order. Returns a section that had too few
// slots, or -1.
int Potential::fill_slots(int row, int count) {
  int32_t* counts = &counts_[static_cast<size_t>(row) * section_count()];
  const size_t start = static_cast<size_t>(row) * slots_;
  std::fill_n(counts, section_count(), 0);
  if (is_mixed_) std::fill_n(neighbour_types_.begin() + start, slots_, -1);
  int full_section = -1;
  for (int k = 0; k < count; ++k) {
    const Candidate& candidate = candidates_[k];
    const int section = section_of(candidate.type);
    if (counts[section] == sel_[section]) {
      full_section = section;
      continue;
    }
    const size_t slot = start + section_starts_[section] + counts[section]++;
    vectors_[slot] = candidate.vector;
    slot_atoms_[slot] = candidate.index;
    neighbour_types_[slot] = candidate.type;
  }
  return full_section;
}

void Potential::record_sel_warning(const AtomView& atoms, int centre, int section) {
  if (!sel_warning.empty()) return;
  sel_warning = atoms.name(centre) + " has more than " + std::to_string(sel_[section]) +
                " neighbours" + (is_mixed_ ? "" : " of type " + elements[section]) +
                ", the sel of " + name +
                ". The nearest are kept, so energy is not conserved. Train with a larger sel.";
}

// Binds the graph's inputs for a section's centre atoms to `rows` rows of the buffers. Only one
// section has rows at a time, so all share the buffers.
void Potential::set_rows(int section, int64_t rows) {
  const auto set = [&](const std::string& port, auto& values, DLDataType dtype, auto... sizes) {
    if (port.empty()) return;
    int64_t shape[] = {rows, sizes...};
    session_.set_input(port, {values.data(),
                              {kDLCPU, 0},
                              static_cast<int32_t>(std::size(shape)),
                              dtype,
                              shape,
                              nullptr,
                              0});
  };
  const Ports& ports = ports_[section];
  set(ports.vectors, vectors_, kFloat64, slots_, 3);
  set(ports.counts, counts_, kInt32, section_count());
  set(ports.neighbour_types, neighbour_types_, kInt32, slots_);
  set(ports.atom_types, atom_types_, kInt32);
  set(ports.parameters, parameters_, kFloat64, numb_fparam + numb_aparam);
}

// Adds a row's gradients to the forces and virials. As in DeePMD-kit, the whole virial of a pair is
// assigned to the neighbour.
void Potential::scatter(const AtomView& atoms, int centre, int row, const Vector* gradients,
                        Accumulator& totals) {
  const double to_force = -totals.electronvolt / atoms.angstrom;
  const double to_virial = -totals.electronvolt;
  Vector gradient_sum{};
  Virial virial_sum{};
  for (int section = 0; section < section_count(); ++section) {
    const size_t first = static_cast<size_t>(row) * slots_ + section_starts_[section];
    const size_t last = first + counts_[static_cast<size_t>(row) * section_count() + section];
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
