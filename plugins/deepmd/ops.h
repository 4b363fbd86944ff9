// The ops of DeePMD's descriptors. Each is documented in the file that defines it.
//
// An atom's neighbours are stored in slots. Neighbour type t has a contiguous section of sel[t]
// slots. `counts` gives the number of filled slots, which come first in each section. A "row" is
// one centre atom. The ops of DPA-1 take the mixed layout instead, which mixed.h describes.
#pragma once

#include <tenon/plugin.h>

#include <span>

namespace deepmd {

std::span<const tenon_op> neighbour_ops();
std::span<const tenon_op> environment_ops();
std::span<const tenon_op> force_ops();
std::span<const tenon_op> embedding_ops();
std::span<const tenon_op> angle_ops();
std::span<const tenon_op> spline_ops();
std::span<const tenon_op> mixed_environment_ops();
std::span<const tenon_op> mixed_embedding_ops();
std::span<const tenon_op> symmetric_ops();

}  // namespace deepmd
