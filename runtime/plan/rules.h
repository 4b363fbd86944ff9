#pragma once

#include "kernel/rule.h"

namespace tenon {

// Null unless the op is built in.
const Rule* find_rule(std::string_view op);

// Whether `word` is one of `words`, which have spaces between.
bool is_among(std::string_view word, std::string_view words);

}  // namespace tenon
