#include "backends/native/libmvec.h"

#include <dlfcn.h>

namespace tenon {

void* find_libmvec_function(const std::string& name, Isa isa, int lanes, int arity) {
  static void* const library = dlopen("libmvec.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library) return nullptr;
  // Names follow the x86-64 vector function ABI.
  const std::string prefix = isa == Isa::avx512 ? "_ZGVeN" : isa == Isa::avx2 ? "_ZGVdN" : "_ZGVbN";
  const std::string symbol = prefix + std::to_string(lanes) + std::string(arity, 'v') + "_" + name;
  return dlsym(library, symbol.c_str());
}

}  // namespace tenon
