// Copies a 2-d block of elements, bit for bit, from any strides to any strides.
#pragma once

#include <cstdint>

namespace tenon::TENON_ISA {

struct BlockStrides {
  int64_t row, column;
};

class BlockMove {
 public:
  struct Extents {
    int64_t rows, columns;
    BlockStrides from, to;
  };

  // Chooses the fastest loop for blocks with the strides and the size of `largest`.
  BlockMove(int64_t item_size, const Extents& largest);

  void operator()(const void* from, void* to, int64_t rows, int64_t columns) const {
    loop_(from, to, {rows, columns, from_, to_});
  }

 private:
  BlockStrides from_, to_;
  void (*loop_)(const void*, void*, const Extents&);
};

}  // namespace tenon::TENON_ISA
