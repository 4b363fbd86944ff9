// The format in which `PackedGemm` packs the weight of a linear layer.
//
// A weight of shape (columns, depth) is stored as (depth block, panel, k, column), where a panel is
// `panel_width` columns. A model's packed weight starts with this description of itself.
//
// If every element of a float32 weight is also a bfloat16, as in most exported language models, a
// model stores only the upper 16 bits of each. That loses nothing, and halves the memory traffic.
// Each 32-bit word then holds a column of the panel's first half, and in its upper bits the same
// column of the second half.
#pragma once

#include <algorithm>
#include <cstring>

#include "base/memory.h"

namespace tenon {

struct alignas(kAlignment) PackedWeightHeader {
  int64_t depth, depth_block, panels, panel_width;
  bool is_bfloat16 = false;

  static const PackedWeightHeader& of(const void* packed) {
    return *static_cast<const PackedWeightHeader*>(packed);
  }
  // The elements that follow a header in memory.
  template <class T>
  const T* elements() const {
    return reinterpret_cast<const T*>(this + 1);
  }

  // The offset, in elements, of one panel of the depth block that starts at `k`.
  int64_t panel_offset(int64_t k, int64_t panel) const {
    return (k * panels + panel * std::min(depth_block, depth - k)) * panel_width;
  }

  // Copies the weights of one output column, which are a row of the original weight.
  template <class T>
  void read_row(int64_t column, T* to, int64_t step) const {
    const int64_t lane = column % panel_width, half = panel_width / 2;
    for (int64_t first = 0; first < depth; first += depth_block) {
      int64_t offset = panel_offset(first, column / panel_width);
      for (int64_t k = first; k < std::min(depth, first + depth_block); ++k) {
        if (is_bfloat16) {
          const uint32_t word = elements<uint32_t>()[offset / 2 + lane % half];
          const uint32_t bits = lane < half ? word << 16 : word & 0xffff0000;
          std::memcpy(to + k * step, &bits, sizeof bits);
        } else {
          to[k * step] = elements<T>()[offset + lane];
        }
        offset += panel_width;
      }
    }
  }
};

}  // namespace tenon
