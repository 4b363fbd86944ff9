// The pair style's interface to LAMMPS: commands, units, MPI and the tallies of energy and virial.
#include "pair_tenon.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "atom.h"
#include "comm.h"
#include "compute.h"
#include "error.h"
#include "force.h"
#include "memory.h"
#include "modify.h"
#include "neigh_list.h"
#include "neighbor.h"
#include "tenon_deviation.h"
#include "tenon_files.h"
#include "update.h"

namespace LAMMPS_NS {

using namespace tenon_lammps;

namespace {

const std::string kPrefix = "pair_style tenon: ";
// Boltzmann's constant in `metal` units. Dividing its value in another unit style by this gives one
// eV in that style.
constexpr double kBoltzmann = 8.617343e-5;
// The indices in a `Virial` of LAMMPS's components xx, yy, zz, xy, xz, yz, yx, zx and zy.
constexpr int kCentroidOrder[] = {0, 4, 8, 3, 6, 7, 1, 2, 5};

void add_symmetric(const Virial& virial, double* voigt) {
  for (int k = 0; k < 6; ++k) {
    voigt[k] += (virial[kCentroidOrder[k]] + virial[kCentroidOrder[k < 3 ? k : k + 3]]) / 2;
  }
}

void broadcast(std::string& text, int root, MPI_Comm world) {
  int size = static_cast<int>(text.size());
  MPI_Bcast(&size, 1, MPI_INT, root, world);
  text.resize(size);
  MPI_Bcast(text.data(), size, MPI_CHAR, root, world);
}

}  // namespace

struct PairTenon::State {
  Options options;
  // The first potential gives the forces. The others serve only the model deviation.
  std::vector<Potential> potentials;
  std::optional<DeviationFile> deviation;
  Compute* fparam_compute = nullptr;
  Compute* aparam_compute = nullptr;
  bool is_mapped = false;
  bool has_warned = false;
  // The cutoff that a k-space solver reads, and whether the other sub-styles are being asked for
  // it.
  double coulomb_cutoff = 0;
  bool is_asking_for_cutoff = false;
  std::vector<Virial> atom_virials;
  // Each model's forces, on a step whose deviation is written.
  std::vector<std::vector<double>> forces;
};

PairTenon::PairTenon(LAMMPS* lmp) : Pair(lmp), state_(std::make_unique<State>()) {
  single_enable = 0;
  manybody_flag = no_virial_fdotr_compute = 1;
  // As in DeePMD-kit, a k-space solver may add its long-range part to the model's energy.
  ewaldflag = pppmflag = 1;
  centroidstressflag = CENTROID_AVAIL;
}

PairTenon::~PairTenon() {
  if (!allocated) return;
  memory->destroy(setflag);
  memory->destroy(cutsq);
  memory->destroy(scale_);
}

template <class Work>
void PairTenon::run_collectively(Work work) {
  std::string error_message;
  try {
    work();
  } catch (const std::exception& failure) {
    error_message = failure.what();
  }
  share_errors(std::move(error_message));
}

void PairTenon::share_errors(std::string error_message) {
  std::string sel_warning;
  for (const Potential& potential : state_->potentials) {
    if (!state_->has_warned && sel_warning.empty()) sel_warning = potential.sel_warning;
  }
  const int no_rank = comm->nprocs;
  // Find the lowest rank with an error, and the lowest with a warning.
  int local[] = {error_message.empty() ? no_rank : comm->me,
                 sel_warning.empty() ? no_rank : comm->me};
  int first[2];
  MPI_Allreduce(local, first, 2, MPI_INT, MPI_MIN, world);
  if (first[0] != no_rank) {
    broadcast(error_message, first[0], world);
    fail(error_message);
  }
  if (first[1] == no_rank) return;
  broadcast(sel_warning, first[1], world);
  if (comm->me == 0) error->warning(FLERR, kPrefix + sel_warning);
  state_->has_warned = true;
}

void PairTenon::fail(const std::string& message) { error->all(FLERR, kPrefix + message); }

void PairTenon::settings(int count, char** args) {
  if (std::strcmp(update->unit_style, "lj") == 0) {
    fail("a model's eV and Å have no meaning in lj units. Use `units metal` or `units real`.");
  }
  state_ = std::make_unique<State>();
  Options& options = state_->options;
  run_collectively([&] { options = parse_options({args, args + count}); });
  for (const std::string& file : options.models) {
    const std::string found = utils::get_potential_file_path(file);
    load(found.empty() ? file : found);
  }

  const Potential& first = state_->potentials[0];
  const auto check = [&](const std::string& keyword, size_t given, bool is_computed, int expected) {
    if (is_computed ? expected > 0 : given == static_cast<size_t>(expected)) return;
    fail(fmt::format(
        "{} takes {} values of {}, but is given {}. Correct the keywords of pair_style.",
        first.name, expected, keyword, is_computed ? "a compute" : std::to_string(given)));
  };
  const bool computes_fparam = !options.fparam_from_compute.empty();
  const auto has_default = [](const Potential& each) { return !each.default_fparam.empty(); };
  if (computes_fparam || !options.fparam.empty() ||
      !std::all_of(state_->potentials.begin(), state_->potentials.end(), has_default)) {
    check("fparam", options.fparam.size(), computes_fparam, first.numb_fparam);
  }
  check("aparam", options.aparam.size(), !options.aparam_from_compute.empty(), first.numb_aparam);
  for (const Potential& other : state_->potentials) {
    if (other.numb_fparam != first.numb_fparam || other.numb_aparam != first.numb_aparam) {
      fail(
          fmt::format("{} takes {} fparam and {} aparam values, and {} takes {} and {}. Compare "
                      "models that take the same parameters.",
                      first.name, first.numb_fparam, first.numb_aparam, other.name,
                      other.numb_fparam, other.numb_aparam));
    }
  }
  if (options.models.size() > 1 && options.out_freq > 0) {
    // Repeating a hybrid style recreates its sub-styles, which then forget the restart. In that
    // case only the step number shows that the run continues.
    const bool appends = is_restarted_ || (force->pair != this && update->ntimestep > 0);
    run_collectively([&] { state_->deviation.emplace(lmp, options, appends); });
    comm_reverse = static_cast<int>(3 * options.models.size());
  }
}

void PairTenon::load(const std::string& file) {
  const Options& options = state_->options;
  std::optional<Potential> potential;
  std::string converted;
  run_collectively([&] {
    potential = try_open(file, options);
    if (!potential && comm->me == 0) converted = convert(file, options);
  });
  broadcast(converted, 0, world);
  run_collectively([&] {
    if (potential) return;
    // A rank on another node may not see rank 0's cache.
    if (access(converted.c_str(), R_OK) != 0) converted = convert(file, options);
    potential.emplace(converted, file);
  });
  if (comm->me == 0) {
    utils::logmesg(
        lmp, fmt::format("Tenon potential {}: {}{}, cutoff {:g} Å, {} thread(s) a rank\n", file,
                         potential->precision, potential->is_tabulated ? ", tabulated" : "",
                         potential->cutoff, potential->threads()));
  }
  state_->potentials.push_back(std::move(*potential));
}

void PairTenon::allocate() {
  const int size = atom->ntypes + 1;
  if (!allocated) {
    memory->create(setflag, size, size, "pair:setflag");
    memory->create(cutsq, size, size, "pair:cutsq");
    memory->create(scale_, size, size, "pair:scale");
    std::fill_n(setflag[0], size * size, 0);
    allocated = 1;
  }
  std::fill_n(scale_[0], size * size, 1.0);
}

// Marks the type pairs that this style covers. As in DeePMD-kit, that includes NULL types, so they
// need no other style. But `hybrid` gives each pair to the last style that marks it, so there a
// NULL type's pairs are left to a style that already has them.
void PairTenon::set_pair_flags(const std::vector<std::string>& names) {
  allocate();
  const char* style = force->pair_style;
  const bool is_exclusive =
      force->pair != this && !std::strstr(style, "overlay") && !std::strstr(style, "scaled");
  for (int i = 1; i <= atom->ntypes; ++i) {
    for (int j = i; j <= atom->ntypes; ++j) {
      const bool is_taken = is_exclusive && force->pair->setflag[i][j] && !setflag[i][j];
      setflag[i][j] = !is_taken || (names[i - 1] != "NULL" && names[j - 1] != "NULL");
    }
  }
}

void PairTenon::require_all_types(const char* range) {
  int first = 0, last = 0;
  utils::bounds(FLERR, range, 1, atom->ntypes, first, last, error);
  if (first == 1 && last == atom->ntypes) return;
  fail(fmt::format(
      "pair_coeff must cover all {} atom types, but has the range {}. Use `pair_coeff * *`, with "
      "NULL for a type that the model should ignore.",
      atom->ntypes, range));
}

// Returns the elements of the atom types when pair_coeff names none: the model's own, in order.
std::vector<std::string> PairTenon::default_elements() {
  const Potential& first = state_->potentials[0];
  std::vector<std::string> names = first.elements;
  if (static_cast<int>(names.size()) <= atom->ntypes) return names;
  names.resize(atom->ntypes);
  std::string mapping;
  for (int type = 1; type <= atom->ntypes; ++type) {
    mapping += fmt::format("{}type {} is {}", type > 1 ? ", " : "", type, names[type - 1]);
  }
  if (comm->me == 0) {
    error->warning(FLERR,
                   kPrefix + fmt::format("pair_coeff names no elements, and {} has {} of "
                                         "them for {} atom type(s), so {}. Name the "
                                         "elements in pair_coeff to confirm or change that.",
                                         first.name, first.elements.size(), atom->ntypes, mapping));
  }
  return names;
}

void PairTenon::coeff(int count, char** args) {
  require_model();
  const Potential& first = state_->potentials[0];
  for (int k = 0; k < std::min(count, 2); ++k) require_all_types(args[k]);
  std::vector<std::string> names(args + std::min(count, 2), args + count);
  if (names.empty()) names = default_elements();
  if (static_cast<int>(names.size()) < atom->ntypes && comm->me == 0) {
    error->warning(FLERR,
                   kPrefix + fmt::format("atom types above {} have no element, so {} ignores them. "
                                         "Name their elements in pair_coeff if it should not.",
                                         names.size(), first.name));
  }
  names.resize(std::max<size_t>(names.size(), atom->ntypes), "NULL");
  run_collectively([&] {
    for (Potential& potential : state_->potentials) potential.map_types(names);
  });
  state_->is_mapped = true;
  set_pair_flags(names);
}

void PairTenon::require_model() {
  if (!state_->potentials.empty()) return;
  fail(
      "a restart file does not hold the model. Repeat pair_style and pair_coeff after reading it.");
}

void PairTenon::read_restart(FILE*) {
  is_restarted_ = true;
  set_pair_flags(std::vector<std::string>(atom->ntypes, "NULL"));
}

void PairTenon::init_style() {
  require_model();
  if (!state_->is_mapped) fail("`pair_coeff * *` must follow each pair_style command.");
  if (!force->newton_pair) fail("forces on ghost atoms need `newton on`.");
  const Options& options = state_->options;
  if (state_->deviation && options.atomic && !atom->tag_enable) {
    fail("the keyword atomic needs atom IDs. Use `atom_modify id yes`.");
  }
  const Potential& first = state_->potentials[0];
  state_->fparam_compute = find_compute(options.fparam_from_compute, false, first.numb_fparam);
  state_->aparam_compute = find_compute(options.aparam_from_compute, true, first.numb_aparam);
  neighbor->add_request(this, NeighConst::REQ_FULL);
}

Compute* PairTenon::find_compute(const std::string& id, bool per_atom, int size) {
  if (id.empty()) return nullptr;
  Compute* found = modify->get_compute_by_id(id);
  if (!found) fail("there is no compute with the ID " + id + ". Define it before the run.");
  bool fits;
  if (per_atom) {
    fits = found->peratom_flag && std::max(found->size_peratom_cols, 1) == size;
  } else if (size == 1) {
    fits = found->scalar_flag;
  } else {
    fits = found->vector_flag && found->size_vector >= size;
  }
  if (!fits) {
    fail(
        fmt::format("compute {} does not give the {} {} value(s) that the model takes. Name a "
                    "compute that does.",
                    id, size, per_atom ? "per-atom" : "global"));
  }
  return found;
}

double PairTenon::init_one(int, int) {
  double cutoff = 0;
  for (const Potential& potential : state_->potentials) cutoff = std::max(cutoff, potential.cutoff);
  return cutoff * force->angstrom;
}

// LAMMPS sets up its computes only after the first force evaluation. A temperature compute gives
// wrong values until then, so it is set up early here.
void PairTenon::setup() {
  if (state_->fparam_compute && state_->fparam_compute->tempflag) state_->fparam_compute->setup();
}

AtomView PairTenon::atoms() {
  const Options& options = state_->options;
  AtomView result{atom->x,
                  atom->type,
                  list->inum,
                  list->ilist,
                  list->numneigh,
                  list->firstneigh,
                  NEIGHMASK,
                  force->angstrom,
                  options.fparam.empty() ? nullptr : options.fparam.data(),
                  options.aparam.data(),
                  0,
                  [this](int i) {
                    return atom->tag_enable ? "atom " + std::to_string(atom->tag[i]) : "an atom";
                  }};
  // The computes are marked as not invoked, so that output at the end of the step does not reuse
  // these mid-step values.
  if (Compute* source = state_->fparam_compute) {
    const bool is_scalar = state_->potentials[0].numb_fparam == 1;
    if (is_scalar) {
      source->scalar = source->compute_scalar();
    } else {
      source->compute_vector();
    }
    result.fparam = is_scalar ? &source->scalar : source->vector;
    source->invoked_scalar = source->invoked_vector = -1;
  }
  if (Compute* source = state_->aparam_compute) {
    source->compute_peratom();
    source->invoked_peratom = -1;
    result.aparam_stride = std::max(source->size_peratom_cols, 1);
    if (atom->nlocal > 0) {
      result.aparam = source->size_peratom_cols ? source->array_atom[0] : source->vector_atom;
    }
  }
  return result;
}

void PairTenon::compute(int eflag, int vflag) {
  ev_init(eflag, vflag);
  const AtomView view = atoms();
  const bool writes_deviation =
      state_->deviation && update->ntimestep % state_->options.out_freq == 0 && !is_trial();
  Accumulator totals;
  totals.electronvolt = scale_[1][1] * force->boltz / kBoltzmann;
  totals.forces = atom->nlocal > 0 ? atom->f[0] : nullptr;
  totals.atom_energies = eflag_atom ? eatom : nullptr;
  totals.needs_virial = vflag_global;
  if (vflag_atom || cvflag_atom) {
    state_->atom_virials.assign(atom->nlocal + atom->nghost, {});
    totals.atom_virials = state_->atom_virials.data();
  }
  run_collectively([&] { state_->potentials[0].evaluate(view, totals); });

  if (eflag_global) eng_vdwl += totals.energy;
  if (vflag_global) add_symmetric(totals.virial, virial);
  for (int i = 0; totals.atom_virials && i < atom->nlocal + atom->nghost; ++i) {
    const Virial& atom_virial = totals.atom_virials[i];
    if (vflag_atom) add_symmetric(atom_virial, vatom[i]);
    for (int k = 0; cvflag_atom && k < 9; ++k) cvatom[i][k] += atom_virial[kCentroidOrder[k]];
  }
  if (writes_deviation) write_deviation(view);
}

// Collective. Whether this step already has its deviation, and a Monte Carlo fix now evaluates a
// trial move. Such a fix wants only the energy, so unlike the integrator it does not clear the
// forces first. Under a hybrid style they tell nothing, since another sub-style may have run.
bool PairTenon::is_trial() {
  if (force->pair != this || !state_->deviation->repeats_step()) return false;
  const double* forces = atom->nlocal > 0 ? atom->f[0] : nullptr;
  int has_forces = std::any_of(forces, forces + 3 * static_cast<size_t>(atom->nlocal),
                               [](double component) { return component != 0; });
  int any_has_forces = 0;
  MPI_Allreduce(&has_forces, &any_has_forces, 1, MPI_INT, MPI_MAX, world);
  return any_has_forces;
}

void PairTenon::write_deviation(const AtomView& view) {
  const size_t models = state_->potentials.size();
  std::vector<Virial> virials;
  state_->forces.resize(models);
  run_collectively([&] {
    for (size_t k = 0; k < models; ++k) {
      state_->forces[k].assign(3 * static_cast<size_t>(atom->nlocal + atom->nghost), 0);
      Accumulator totals;
      totals.electronvolt = force->boltz / kBoltzmann;
      totals.forces = state_->forces[k].data();
      totals.needs_virial = true;
      state_->potentials[k].evaluate(view, totals);
      virials.push_back(totals.virial);
    }
  });
  comm->reverse_comm(this);
  run_collectively(
      [&] { state_->deviation->write(state_->forces, virials, force->boltz / kBoltzmann); });
}

int PairTenon::pack_reverse_comm(int count, int first, double* buffer) {
  double* next = buffer;
  for (const std::vector<double>& forces : state_->forces) {
    next = std::copy_n(forces.data() + 3 * static_cast<size_t>(first), 3 * count, next);
  }
  return static_cast<int>(next - buffer);
}

void PairTenon::unpack_reverse_comm(int count, int* indices, double* buffer) {
  for (std::vector<double>& forces : state_->forces) {
    for (int k = 0; k < 3 * count; ++k) forces[3 * size_t(indices[k / 3]) + k % 3] += *buffer++;
  }
}

// Returns the real-space cutoff for a k-space solver, or null if another sub-style of a hybrid
// style has one. LAMMPS would refuse two different cutoffs.
double* PairTenon::coulomb_cutoff() {
  if (state_->is_asking_for_cutoff) return nullptr;
  int dimensions = 0;
  state_->is_asking_for_cutoff = true;
  const bool has_other = force->pair->extract("cut_coul", dimensions);
  state_->is_asking_for_cutoff = false;
  state_->coulomb_cutoff = init_one(1, 1);
  return has_other ? nullptr : &state_->coulomb_cutoff;
}

void* PairTenon::extract(const char* name, int& dimensions) {
  if (std::strcmp(name, "cut_coul") == 0) {
    dimensions = 0;
    return coulomb_cutoff();
  }
  dimensions = 2;
  return std::strcmp(name, "scale") == 0 ? scale_ : nullptr;
}

}  // namespace LAMMPS_NS
