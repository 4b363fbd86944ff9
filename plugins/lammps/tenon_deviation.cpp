#include "tenon_deviation.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <numeric>
#include <set>

#include "atom.h"
#include "comm.h"
#include "force.h"
#include "update.h"

namespace tenon_lammps {
namespace {

// Returns the root mean square distance of the models' vectors from their mean. Each vector is the
// `size` values from index `first` on. With a `level`, the result is divided by `level` plus the
// mean's length, and multiplied by `unit`. DeePMD-kit does that, and its users' thresholds expect
// it.
template <class Values>
double deviation(const std::vector<Values>& models, size_t first, size_t size,
                 std::optional<double> level, double unit) {
  double variance = 0;
  double mean_squared = 0;
  for (size_t k = first; k < first + size; ++k) {
    double mean = 0;
    for (const Values& values : models) mean += values[k];
    mean /= models.size();
    for (const Values& values : models) variance += std::pow(values[k] - mean, 2) / models.size();
    mean_squared += mean * mean;
  }
  return std::sqrt(variance) * (level ? unit / (std::sqrt(mean_squared) + *level) : 1);
}

// Records that this process writes to the file at `path`, and returns whether it did before.
bool mark_written(const std::string& path) {
  static std::set<std::string> written;
  char* resolved = realpath(path.c_str(), nullptr);
  const bool was_written = resolved && !written.insert(resolved).second;
  std::free(resolved);
  return was_written;
}

}  // namespace

DeviationFile::DeviationFile(LAMMPS_NS::LAMMPS* lmp, Options options, bool appends)
    : Pointers(lmp), options_(std::move(options)) {
  if (comm->me != 0) return;
  file_.reset(std::fopen(options_.out_file.c_str(), "a"));
  if (file_ && !mark_written(options_.out_file) && !appends) truncate(0);
  if (file_ && std::ftell(file_.get()) <= 0) {
    std::fprintf(file_.get(), "#%11s", "step");
    for (const char* quantity : {"v", "f"}) {
      for (const char* column : {"max", "min", "avg"}) {
        std::fprintf(file_.get(), "%12s_devi_%s", column, quantity);
      }
    }
    if (options_.atomic) std::fprintf(file_.get(), "%19s", "atm_devi_f(N)");
    std::fputc('\n', file_.get());
  }
  flush();
}

bool DeviationFile::repeats_step() const {
  return update->ntimestep == last_step_ && !update->setupflag;
}

// A pipe or a terminal cannot be truncated, and simply keeps what it has.
void DeviationFile::truncate(long size) {
  if (ftruncate(fileno(file_.get()), size) == 0) std::fseek(file_.get(), 0, SEEK_END);
}

void DeviationFile::write(const std::vector<std::vector<double>>& forces,
                          std::vector<Virial> virials, double electronvolt) {
  const double atoms = std::max<double>(atom->natoms, 1);
  const double force_unit = electronvolt / force->angstrom;

  // DeePMD-kit converts the level of forces as if it were an energy.
  std::optional<double> force_level = options_.relative;
  if (force_level) *force_level /= force->angstrom;

  std::vector<double> local_values(atom->nlocal);
  // These are the maximum and the negated minimum, so that one MPI_MAX reduces both.
  double local[] = {0, -std::numeric_limits<double>::infinity()};
  double local_sum = 0;
  for (size_t i = 0; i < local_values.size(); ++i) {
    local_values[i] = deviation(forces, 3 * i, 3, force_level, force_unit);
    local[0] = std::max(local[0], local_values[i]);
    local[1] = std::max(local[1], -local_values[i]);
    local_sum += local_values[i];
  }
  double extremes[2];
  double sum = 0;
  MPI_Allreduce(local, extremes, 2, MPI_DOUBLE, MPI_MAX, world);
  MPI_Allreduce(&local_sum, &sum, 1, MPI_DOUBLE, MPI_SUM, world);

  for (Virial& virial : virials) {
    Virial per_atom = virial;
    for (double& component : per_atom) component /= atoms;
    MPI_Allreduce(per_atom.data(), virial.data(), 9, MPI_DOUBLE, MPI_SUM, world);
  }
  Virial components;
  for (size_t k = 0; k < components.size(); ++k) {
    components[k] = deviation(virials, k, 1, options_.relative_v, electronvolt);
  }
  const auto [min_component, max_component] =
      std::minmax_element(components.begin(), components.end());
  const double squares =
      std::inner_product(components.begin(), components.end(), components.begin(), 0.0);

  std::vector<double> line{*max_component, *min_component, std::sqrt(squares / components.size()),
                           extremes[0],    -extremes[1],   sum / atoms};
  if (options_.atomic) {
    const std::vector<double> all = gather(local_values);
    line.insert(line.end(), all.begin(), all.end());
  }
  const bool replaces_line = repeats_step();
  last_step_ = update->ntimestep;
  if (comm->me != 0) return;
  if (replaces_line) truncate(last_line_offset_);
  last_line_offset_ = std::ftell(file_.get());
  std::fprintf(file_.get(), "%12lld", static_cast<long long>(update->ntimestep));
  for (const double value : line) std::fprintf(file_.get(), " %18.6e", value);
  std::fputc('\n', file_.get());
  flush();
}

std::vector<double> DeviationFile::gather(const std::vector<double>& local_values) const {
  using Entry = std::array<double, 2>;
  std::vector<Entry> local(local_values.size());
  for (size_t i = 0; i < local_values.size(); ++i) {
    local[i] = {static_cast<double>(atom->tag[i]), local_values[i]};
  }
  int count = static_cast<int>(2 * local.size());
  std::vector<int> counts(comm->nprocs), starts(comm->nprocs + 1);
  MPI_Gather(&count, 1, MPI_INT, counts.data(), 1, MPI_INT, 0, world);
  std::partial_sum(counts.begin(), counts.end(), starts.begin() + 1);
  std::vector<Entry> all(starts.back() / 2);
  MPI_Gatherv(local.data(), count, MPI_DOUBLE, all.data(), counts.data(), starts.data(), MPI_DOUBLE,
              0, world);
  std::sort(all.begin(), all.end());
  std::vector<double> values;
  for (const Entry& entry : all) values.push_back(entry[1]);
  return values;
}

void DeviationFile::flush() {
  if (file_ && std::fflush(file_.get()) == 0 && !std::ferror(file_.get())) return;
  throw std::runtime_error("cannot write " + options_.out_file + ": " + std::strerror(errno) +
                           ". Give another out_file.");
}

}  // namespace tenon_lammps
