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
// Boltzmann's constant in `metal` units. Its ratio to that in other units gives their eV.
constexpr double kBoltzmann = 8.617343e-5;
// Where a `Virial` has LAMMPS's xx, yy, zz, xy, xz, yz, yx, zx and zy.
constexpr int kCentroidOrder[] = {0, 4, 8, 3, 6, 7, 1, 2, 5};

void add_symmetric(const Virial& virial, double* six) {
  for (int k = 0; k < 6; ++k) {
    six[k] += (virial[kCentroidOrder[k]] + virial[kCentroidOrder[k < 3 ? k : k + 3]]) / 2;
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
  // The first one moves the atoms.
  std::vector<Potential> potentials;
  std::optional<DeviationFile> deviation;
  Compute *frame_source = nullptr, *atom_source = nullptr;
  bool is_mapped = false, has_warned = false;
  std::vector<Virial> atom_virials;
  // Each model's forces, on a step whose deviation is written.
  std::vector<std::vector<double>> forces;
};

PairTenon::PairTenon(LAMMPS* lmp) : Pair(lmp), state_(std::make_unique<State>()) {
  single_enable = 0;
  one_coeff = manybody_flag = no_virial_fdotr_compute = 1;
  centroidstressflag = CENTROID_AVAIL;
}

PairTenon::~PairTenon() {
  if (!allocated) return;
  memory->destroy(setflag);
  memory->destroy(cutsq);
  memory->destroy(scale_);
}

template <class Work>
void PairTenon::together(Work work) {
  std::string fault;
  try {
    work();
  } catch (const std::exception& failure) {
    fault = failure.what();
  }
  agree(std::move(fault));
}

void PairTenon::agree(std::string fault) {
  std::string crowding;
  for (const Potential& potential : state_->potentials) {
    if (!state_->has_warned && crowding.empty()) crowding = potential.crowding;
  }
  const int none = comm->nprocs;
  int mine[] = {fault.empty() ? none : comm->me, crowding.empty() ? none : comm->me}, first[2];
  MPI_Allreduce(mine, first, 2, MPI_INT, MPI_MIN, world);
  if (first[0] != none) {
    broadcast(fault, first[0], world);
    stop(fault);
  }
  if (first[1] == none) return;
  broadcast(crowding, first[1], world);
  if (comm->me == 0) error->warning(FLERR, kPrefix + crowding);
  state_->has_warned = true;
}

void PairTenon::stop(const std::string& message) { error->all(FLERR, kPrefix + message); }

void PairTenon::settings(int count, char** words) {
  if (std::strcmp(update->unit_style, "lj") == 0) {
    stop("a model's eV and Å have no meaning in lj units. Use `units metal` or `units real`.");
  }
  state_ = std::make_unique<State>();
  Options& options = state_->options;
  together([&] { options = parse_options({words, words + count}); });
  for (const std::string& file : options.models) {
    const std::string found = utils::get_potential_file_path(file);
    load(found.empty() ? file : found);
  }

  const Potential& first = state_->potentials[0];
  const auto check = [&](const std::string& keyword, size_t given, bool is_computed, int wanted) {
    if (is_computed ? wanted > 0 : given == static_cast<size_t>(wanted)) return;
    stop(fmt::format("{} takes {} values of {}, but is given {}.", first.name, wanted, keyword,
                     is_computed ? "a compute" : std::to_string(given)));
  };
  check("fparam", options.fparam.size(), !options.fparam_from_compute.empty(),
        first.frame_parameters);
  check("aparam", options.aparam.size(), !options.aparam_from_compute.empty(),
        first.atom_parameters);
  for (const Potential& other : state_->potentials) {
    if (other.frame_parameters != first.frame_parameters ||
        other.atom_parameters != first.atom_parameters) {
      stop(first.name + " and " + other.name + " differ in their numbers of fparam or aparam.");
    }
  }
  if (options.models.size() > 1 && options.out_freq > 0) {
    // A hybrid style makes its parts anew when it is repeated, so there only the step tells.
    const bool continues = is_restarted_ || (force->pair != this && update->ntimestep > 0);
    together([&] { state_->deviation.emplace(lmp, options, continues); });
    comm_reverse = static_cast<int>(3 * options.models.size());
  }
}

void PairTenon::load(const std::string& file) {
  const Options& options = state_->options;
  std::optional<Potential> potential;
  std::string converted;
  together([&] {
    potential = open_as_it_is(file, options);
    if (!potential && comm->me == 0) converted = convert(file, options);
  });
  broadcast(converted, 0, world);
  together([&] {
    if (potential) return;
    // Another machine may not share the first rank's cache.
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

// As in DeePMD-kit, NULL types need no other style. But `hybrid` gives each pair of types to the
// last style that claims it, so there a NULL type's pairs stay with the style that has them.
void PairTenon::claim(const std::vector<std::string>& names) {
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

void PairTenon::coeff(int count, char** words) {
  require_model();
  const Potential& first = state_->potentials[0];
  std::vector<std::string> names(words + std::min(count, 2), words + count);
  if (names.empty()) {
    names = first.elements;
    names.resize(std::min<size_t>(names.size(), atom->ntypes));
  }
  if (static_cast<int>(names.size()) < atom->ntypes && comm->me == 0) {
    error->warning(FLERR, kPrefix + fmt::format("atom types above {} have no element, so {} does "
                                                "not see them.",
                                                names.size(), first.name));
  }
  names.resize(std::max<size_t>(names.size(), atom->ntypes), "NULL");
  together([&] {
    for (Potential& potential : state_->potentials) potential.map_types(names);
  });
  state_->is_mapped = true;
  claim(names);
}

void PairTenon::require_model() {
  if (!state_->potentials.empty()) return;
  stop(
      "a restart file does not hold the model. Repeat pair_style and pair_coeff after reading it.");
}

void PairTenon::read_restart(FILE*) {
  is_restarted_ = true;
  claim(std::vector<std::string>(atom->ntypes, "NULL"));
}

void PairTenon::init_style() {
  require_model();
  if (!state_->is_mapped) stop("`pair_coeff * *` must follow each pair_style command.");
  if (!force->newton_pair) stop("forces on ghost atoms need `newton on`.");
  const Options& options = state_->options;
  if (state_->deviation && options.atomic && !atom->tag_enable) {
    stop("the keyword atomic needs atom IDs. Use `atom_modify id yes`.");
  }
  const Potential& first = state_->potentials[0];
  state_->frame_source = find_compute(options.fparam_from_compute, false, first.frame_parameters);
  state_->atom_source = find_compute(options.aparam_from_compute, true, first.atom_parameters);
  neighbor->add_request(this, NeighConst::REQ_FULL);
}

Compute* PairTenon::find_compute(const std::string& id, bool per_atom, int size) {
  if (id.empty()) return nullptr;
  Compute* found = modify->get_compute_by_id(id);
  if (!found) stop("there is no compute with the ID " + id + ". Define it before the run.");
  const bool fits = per_atom ? found->peratom_flag && std::max(found->size_peratom_cols, 1) == size
                    : size == 1 ? found->scalar_flag
                                : found->vector_flag && found->size_vector >= size;
  if (!fits) {
    stop(fmt::format("compute {} does not give the {} {} value(s) that the model takes.", id, size,
                     per_atom ? "per-atom" : "global"));
  }
  return found;
}

double PairTenon::init_one(int, int) {
  double cutoff = 0;
  for (const Potential& potential : state_->potentials) cutoff = std::max(cutoff, potential.cutoff);
  return cutoff * force->angstrom;
}

// LAMMPS sets up its computes only after the first forces, and a temperature is wrong until then.
void PairTenon::setup() {
  if (state_->frame_source && state_->frame_source->tempflag) state_->frame_source->setup();
}

Atoms PairTenon::atoms() {
  const Options& options = state_->options;
  Atoms result{atom->x,
               atom->type,
               list->inum,
               list->ilist,
               list->numneigh,
               list->firstneigh,
               NEIGHMASK,
               force->angstrom,
               options.fparam.data(),
               options.aparam.data(),
               0,
               [this](int i) {
                 return atom->tag_enable ? "atom " + std::to_string(atom->tag[i]) : "an atom";
               }};
  // Values from the middle of a step must not pass for those at its end.
  if (Compute* source = state_->frame_source) {
    const bool is_scalar = state_->potentials[0].frame_parameters == 1;
    if (is_scalar) {
      source->scalar = source->compute_scalar();
    } else {
      source->compute_vector();
    }
    result.frame_parameters = is_scalar ? &source->scalar : source->vector;
    source->invoked_scalar = source->invoked_vector = -1;
  }
  if (Compute* source = state_->atom_source) {
    source->compute_peratom();
    source->invoked_peratom = -1;
    result.atom_stride = std::max(source->size_peratom_cols, 1);
    if (atom->nlocal > 0) {
      result.atom_parameters =
          source->size_peratom_cols ? source->array_atom[0] : source->vector_atom;
    }
  }
  return result;
}

void PairTenon::compute(int eflag, int vflag) {
  ev_init(eflag, vflag);
  const Atoms all = atoms();
  Tally tally;
  tally.electronvolt = scale_[1][1] * force->boltz / kBoltzmann;
  tally.forces = atom->nlocal > 0 ? atom->f[0] : nullptr;
  tally.atom_energies = eflag_atom ? eatom : nullptr;
  tally.wants_virial = vflag_global;
  if (vflag_atom || cvflag_atom) {
    state_->atom_virials.assign(atom->nlocal + atom->nghost, {});
    tally.atom_virials = state_->atom_virials.data();
  }
  together([&] { state_->potentials[0].evaluate(all, tally); });

  if (eflag_global) eng_vdwl += tally.energy;
  if (vflag_global) add_symmetric(tally.virial, virial);
  for (int i = 0; tally.atom_virials && i < atom->nlocal + atom->nghost; ++i) {
    const Virial& own = tally.atom_virials[i];
    if (vflag_atom) add_symmetric(own, vatom[i]);
    for (int k = 0; cvflag_atom && k < 9; ++k) cvatom[i][k] += own[kCentroidOrder[k]];
  }
  if (state_->deviation && update->ntimestep % state_->options.out_freq == 0) write_deviation(all);
}

void PairTenon::write_deviation(const Atoms& all) {
  const size_t models = state_->potentials.size();
  std::vector<Virial> virials;
  state_->forces.resize(models);
  together([&] {
    for (size_t k = 0; k < models; ++k) {
      state_->forces[k].assign(3 * static_cast<size_t>(atom->nlocal + atom->nghost), 0);
      Tally tally;
      tally.electronvolt = force->boltz / kBoltzmann;
      tally.forces = state_->forces[k].data();
      tally.wants_virial = true;
      state_->potentials[k].evaluate(all, tally);
      virials.push_back(tally.virial);
    }
  });
  comm->reverse_comm(this);
  together([&] { state_->deviation->write(state_->forces, virials, force->boltz / kBoltzmann); });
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

void* PairTenon::extract(const char* name, int& dimensions) {
  dimensions = 2;
  return std::strcmp(name, "scale") == 0 ? scale_ : nullptr;
}

}  // namespace LAMMPS_NS
