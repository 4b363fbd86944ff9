// What a kernel may be asked by a model's file, which is not trusted.
#pragma once

#include "kernel/signature.h"

namespace tenon {

// Thrown for a signature that breaks its op's rule.
struct Breach {
  std::string need;
};

inline void need(bool condition, const char* what) {
  if (!condition) throw Breach{what};
}

// What a node may name in `overwrites`. A file may name only a `first_operand`.
enum class Writes { nothing, first_operand, any_operand, its_state };

// What a family of built-in ops takes.
struct Rule {
  struct Count {
    size_t least, most = least;
  };
  enum Kinds { kBool = 1, kIntegers = 2, kFloats = 4, kNumbers = 6, kAll = 7 };

  // Throws `Breach`.
  void apply(Signature& signature) const;

  // Both are words with spaces between.
  std::string_view ops, attributes;
  Count inputs, outputs;
  // The dtypes that the last operand may have.
  int kinds;
  // It may rely on all of the above, and on the attributes' types. Null for an elementwise op.
  void (*check)(const Signature&);
  Writes writes = Writes::nothing;
};

// A kernel file's `add` may give the rules of its ops. One that plan/rules.cpp has comes first.
void declare(const Rule& rule);
std::vector<Rule> declared_rules();

}  // namespace tenon
