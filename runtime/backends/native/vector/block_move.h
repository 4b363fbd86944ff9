// Moves two-dimensional blocks of elements, bit for bit, between any strides.
#pragma once

#include <cstdint>

namespace tenon::TENON_ISA {

struct BlockStrides {
  int64_t row, column;
};

class BlockMove {
 public:
  struct Block {
    int64_t rows, columns;
    BlockStrides from, to;
  };

  // Chooses the loop that suits blocks like `largest`.
  BlockMove(int64_t item_size, const Block& largest);

  void operator()(const void* from, void* to, int64_t rows, int64_t columns) const {
    loop_(from, to, {rows, columns, from_, to_});
  }

 private:
  BlockStrides from_, to_;
  void (*loop_)(const void*, void*, const Block&);
};

}  // namespace tenon::TENON_ISA
