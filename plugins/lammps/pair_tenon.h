// Built in, LAMMPS includes this file in its own sources, so it includes nothing of Tenon's.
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
struct Atoms;
}

namespace LAMMPS_NS {

class Compute;

class PairTenon : public Pair {
 public:
  explicit PairTenon(LAMMPS* lmp);
  ~PairTenon() override;

  void settings(int count, char** words) override;
  void coeff(int count, char** words) override;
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
  // Runs `work` on every rank. If it throws on any of them, all stop with that message.
  template <class Work>
  void together(Work work);
  // Raises the error of the first rank that has one, or else warns once of crowding.
  void agree(std::string fault);
  [[noreturn]] void stop(const std::string& message);

  void load(const std::string& file);
  void require_model();
  void allocate();
  void claim(const std::vector<std::string>& names);
  Compute* find_compute(const std::string& id, bool per_atom, int size);
  tenon_lammps::Atoms atoms();
  void write_deviation(const tenon_lammps::Atoms& atoms);

  struct State;
  std::unique_ptr<State> state_;
  // What `fix adapt` multiplies the energy by. Only the entry of types 1 and 1 counts.
  double** scale_ = nullptr;
  bool is_restarted_ = false;
};

}  // namespace LAMMPS_NS

#endif
#endif
