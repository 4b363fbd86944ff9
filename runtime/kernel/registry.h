// Maps each op's name to the function that prepares its kernel, for each backend.
#pragma once

#include <map>
#include <set>
#include <string>

#include "base/cpu.h"
#include "kernel/activation.h"
#include "kernel/kernel.h"
#include "kernel/validation.h"

namespace tenon {

// The backends, in order of preference. The reference backend is NumPy, and lives in Python's op
// table.
enum class Backend { onednn, native };

std::string_view name_of(Backend backend);

// How a model packs an op's weight (input 1) when it loads, so that it keeps only the packed copy.
// The op's native kernel must then accept every valid signature that `has_packed_weight`.
struct WeightPacking {
  // `layer` has the op, its attributes of static size, and the weight as its only input. Only the
  // types of those attributes have been validated.
  bool (*accepts)(const Signature& layer);
  std::shared_ptr<Storage> (*pack)(const Layout& layout, const void* weight, int threads);
};

// The kernel factories of one backend, by op name.
class Registry {
 public:
  static const Registry& of(Backend backend);

  // A native kernel comes with its op's shape check, on which the other backends rely too.
  void add(std::string op, KernelFactory factory, ShapeCheck check = nullptr);
  // Returns null if the op has no shape check.
  ShapeCheck find_check(std::string_view op) const;
  Kernel prepare(const Signature& signature) const;

  std::vector<std::string> ops() const;
  // Details that `tenon info` prints, such as a library's version.
  std::map<std::string, std::string> facts;

  // The native backend's SIMD routines, for callers that are not compiled for each instruction set.
  InPlaceActivation::Function (*find_activation)(std::string_view name, DType dtype) = nullptr;

  // What the planner knows about native kernels, by op name.
  std::map<std::string, WeightPacking, std::less<>> weight_packings;
  // The ops whose results may be placed in a slice of a concatenation, so that their kernels must
  // accept such an output, and the ops that read such a slice about as fast as a dense tensor.
  std::set<std::string, std::less<>> slice_writers, slice_readers;

 private:
  std::map<std::string, KernelFactory> factories_;
  std::map<std::string, ShapeCheck, std::less<>> checks_;
};

// Each kernel file defines one static object of this type. `add` runs when the registry is first
// used, and only if the file was compiled for the instruction set in use.
struct KernelRegistration {
  KernelRegistration(Backend backend, void (*add)(Registry&));
  KernelRegistration(Isa isa, void (*add)(Registry&));
};

}  // namespace tenon
