#pragma once

#include <tenon/plugin.h>

#include <string>
#include <vector>

namespace tenon {

// The names in one of a table's lists, which may be null.
std::vector<std::string> words_of(const char* list);

// Throws `Error` unless a table of this ABI version is complete, and agrees with itself.
void check_table(const tenon_plugin& plugin);

}  // namespace tenon
