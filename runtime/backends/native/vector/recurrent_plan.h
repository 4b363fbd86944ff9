// What the forward and backward kernels of lstm, gru and rnn share: the order of the steps, the
// packed recurrent weight, and the division of a step among threads. recurrent_plan.cpp describes
// the algorithm, and `tenon.ops.recurrent` the operands.
#pragma once

#include "backends/native/vector/epilogue.h"
#include "backends/native/vector/simd_helpers.h"
#include "kernel/weight_cache.h"

namespace tenon::TENON_ISA {

enum class Cell { rnn_tanh, rnn_relu, lstm, gru_linear_first, gru_reset_first };

// The sizes and attributes of a recurrent op, forward or backward.
struct RecurrentShape {
  // Reads the op's name and attributes. The caller sets the sizes.
  explicit RecurrentShape(const Signature& s);

  bool is_gru() const { return gates == 3; }
  int64_t width() const { return gates * hidden; }
  // The index along the time axis of the step that the forward pass runs as number `step`.
  int64_t time(int64_t step) const { return reverse ? steps - 1 - step : step; }
  // A phase needs the results of the previous phase for all hidden units.
  int phases() const { return cell == Cell::gru_reset_first ? 2 : 1; }

  Dims state_shape() const { return {batch, hidden}; }
  Dims output_shape() const { return {steps, batch, hidden}; }
  Dims gates_shape() const { return {steps, batch, width()}; }
  Dims history_shape() const { return {std::min(gates, 2), steps, batch, hidden}; }

  Cell cell;
  int gates, states;
  bool reverse;
  int64_t steps = 0, batch = 0, hidden = 0;
};

// Checks the `states` tensors that start at `first_input` and at `first_output`, and the lengths,
// which may follow those inputs.
void check_states(const Signature& s, const RecurrentShape& shape, size_t first_input,
                  size_t first_output);

// Returns `s` with every operand row-major, and in the compute dtype if it is floating.
Signature with_recurrent_layouts(const Signature& s);

// The optional lengths of the sequences.
class SequenceLengths {
 public:
  // Throws if input `index` exists and has a length that is out of range.
  SequenceLengths(const KernelArgs& a, size_t index, const RecurrentShape& shape);

  bool is_active(int64_t row, int64_t time) const { return !lengths_ || time < lengths_[row]; }

 private:
  const int64_t* lengths_;
};

// The tensor of one step, with a row for each sequence. A gate is `hidden` consecutive columns.
template <class T>
struct StepMatrix {
  T* row(int64_t index, int gate = 0) const { return data + index * pitch + gate * hidden; }
  StepMatrix gate(int index) const { return {row(0, index), pitch, hidden}; }
  operator StepMatrix<const T>() const { return {data, pitch, hidden}; }

  T* data;
  int64_t pitch, hidden;
};

// Returns matrix number `index` of a row-major tensor of shape (..., batch, gates * hidden).
template <class T>
StepMatrix<T> step_matrix(T* tensor, const RecurrentShape& shape, int64_t index, int gates = 1) {
  const int64_t pitch = gates * shape.hidden;
  return {tensor + index * shape.batch * pitch, pitch, shape.hidden};
}

// The part of a step that one thread computes at once: some sequences by one block of units.
struct StepTile {
  int64_t first_row, end_row, block, first_unit, units;
  // Whether this step visits the weight's panels from the first to the last.
  bool ascending;

  // Returns this tile without the trailing sequences that are not active at `time`.
  StepTile trimmed(const SequenceLengths& lengths, int64_t time) const {
    StepTile tile = *this;
    while (tile.end_row > first_row && !lengths.is_active(tile.end_row - 1, time)) --tile.end_row;
    return tile;
  }

  // Calls `body(gate)` for each gate in [first, end), in the order of the panels.
  void for_each_gate(int first, int end, const auto& body) const {
    for (int i = first; i < end; ++i) body(ascending ? i : first + end - 1 - i);
  }

  // Calls `body(at)` for each vector of the tile's units, where `at` is a `VectorChunk`.
  template <class T>
  [[gnu::always_inline]] inline void for_each_vector(const auto& body) const {
    for_each_chunk<T>(units, [&](auto at) __attribute__((always_inline)) {
      at.start += first_unit;
      body(at);
    });
  }

  // These two set the tile's units of one row.
  template <class T>
  void zero(T* row) const {
    std::fill_n(row + first_unit, units, T{0});
  }
  template <class T>
  void copy(const T* from, T* to) const {
    std::copy_n(from + first_unit, units, to + first_unit);
  }
};

template <class T>
class RecurrentPlan {
 public:
  enum class Pass { forward, backward };

  RecurrentPlan(const RecurrentShape& shape, Pass pass, int threads);

  // The size of the team that `run` uses.
  int threads() const { return threads_; }
  int64_t packed_bytes() const { return format_.bytes; }
  // `buffer` is scratch memory for the packed weight, in case the cache does not keep it.
  PackedWeight pack(const Operand& weight, std::byte* buffer) const;

  // Calls `body(stage, tile)` for each tile of each stage. A tile runs after all tiles of the
  // earlier stages that share a sequence with it.
  void run(int64_t stages, FunctionRef<int64_t, const StepTile&> body) const;

  // Multiplies `left` by the rows of the weight that belong to `gate`, transposed in the forward
  // pass. The tile of the product, plus `bias` if there is one, is added to `out` or replaces it.
  void multiply(const PackedWeight& weight, const StepTile& tile, int gate,
                StepMatrix<const T> left, StepMatrix<T> out, bool accumulate,
                const T* bias = nullptr) const;

 private:
  int64_t first_unit(int64_t block) const;
  int64_t panel_size() const;
  // Runs the tasks numbered [first, end) on the sequences [first_row, end_row), which are divided
  // into `row_parts`. A task is one such part for one block.
  void run_tasks(int64_t stage, int64_t first, int64_t end, int64_t first_row, int64_t end_row,
                 int64_t row_parts, FunctionRef<int64_t, const StepTile&> body) const;

  RecurrentShape shape_;
  Pass pass_;
  int64_t vectors_, blocks_;
  PackedFormat format_;
  bool splits_batch_;
  int64_t row_parts_, grain_;
  int threads_;
};

extern template class RecurrentPlan<float>;
extern template class RecurrentPlan<double>;

}  // namespace tenon::TENON_ISA
