// `pair_style tenon`. When the style is linked into LAMMPS, LAMMPS's own sources include this
// header, so it must not include any of Tenon's.
#ifdef PAIR_CLASS
// clang-format off
PairStyle(tenon,PairTenon);
// clang-format on
#else

#ifndef LMP_PAIR_TENON_H
#define LMP_PAIR_TENON_H

#include <memory>

#include "pair.h"

namespace tenon_lammps {
struct AtomView;
}

namespace LAMMPS_NS {

class Compute;

class PairTenon : public Pair {
 public:
  explicit PairTenon(LAMMPS* lmp);
  ~PairTenon() override;

  void settings(int count, char** args) override;
  void coeff(int count, char** args) override;
  void init_style() override;
  double init_one(int, int) override;
  void setup() override;
  void compute(int eflag, int vflag) override;
  void write_restart(FILE*) override {}
  void read_restart(FILE*) override;
  int pack_reverse_comm(int count, int first, double* buffer) override;
  void unpack_reverse_comm(int count, int* indices, double* buffer) override;
  void* extract(const char* name, int& dimensions) override;

 private:
  // Runs `work` on every rank. If it throws on any rank, all ranks stop with that message.
  template <class Work>
  void run_collectively(Work work);
  // Collective. Stops with the error of the lowest rank that has one. Otherwise warns, once, if
  // `sel` was too small on any rank.
  void share_errors(std::string error_message);
  [[noreturn]] void fail(const std::string& message);

  void load(const std::string& file);
  void require_model();
  void allocate();
  void require_all_types(const char* range);
  std::vector<std::string> default_elements();
  void set_pair_flags(const std::vector<std::string>& names);
  Compute* find_compute(const std::string& id, bool per_atom, int size);
  tenon_lammps::AtomView atoms();
  double* coulomb_cutoff();
  bool is_trial();
  void write_deviation(const tenon_lammps::AtomView& atoms);

  struct State;
  std::unique_ptr<State> state_;
  // The factor on the energy that `fix adapt` sets. Only the entry for the types 1 and 1 is used.
  double** scale_ = nullptr;
  bool is_restarted_ = false;
};

}  // namespace LAMMPS_NS

#endif
#endif
