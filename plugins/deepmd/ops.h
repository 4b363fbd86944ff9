// The ops of DeePMD's se_e2_a descriptor. Each is described where it is defined.
//
// An atom has sel[t] slots for its neighbours of type t, in one section a type. `counts` says how
// many of each section's first slots are filled.
#pragma once

#include <tenon/plugin.h>

#include <span>

namespace deepmd {

std::span<const tenon_op> neighbour_ops(), environment_ops(), force_ops(), embedding_ops(),
    moment_ops();

}  // namespace deepmd
