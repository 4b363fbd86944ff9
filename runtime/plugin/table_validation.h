// Validates the table of ops that a plug-in's entry point returns.
#pragma once

#include <tenon/plugin.h>

#include <string>
#include <vector>

namespace tenon {

// Splits one of a table's space-separated lists of names. `list` may be null.
std::vector<std::string> split_names(const char* list);

// Throws `Error` unless a table of the current ABI version is complete and consistent.
void check_table(const tenon_plugin& plugin);

}  // namespace tenon
