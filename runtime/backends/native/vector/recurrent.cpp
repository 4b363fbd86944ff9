// The forward pass of lstm, gru and rnn.
//
// The kernel of `linear` first projects the inputs of all steps into the output `gates`. Each step
// then adds its recurrent term there, and replaces the sums by their activations. A step reads the
// state from its own part of `history`, and writes the new state to the next step's part.
// recurrent_plan.cpp describes the blocking and the threads.
#include "backends/native/vector/math.h"
#include "backends/native/vector/recurrent_plan.h"
#include "kernel/registry.h"

namespace tenon::TENON_ISA {
namespace {

enum Input { kX, kWeightIh, kWeightHh, kBiasIh, kBiasHh, kInitialState };
enum Output { kOutput, kGates, kHistory, kFinalState };

// One run of the recurrence.
template <class T>
class Forward {
 public:
  Forward(const RecurrentShape& shape, const RecurrentPlan<T>& plan, const KernelArgs& a,
          std::byte* weight_buffer)
      : shape_(shape),
        plan_(plan),
        a_(a),
        lengths_(a, kInitialState + shape.states, shape),
        weight_(plan.pack(a.inputs[kWeightHh], weight_buffer)) {}

  void run() const {
    for (int i = 0; i < shape_.states; ++i) {
      std::copy_n(a_.input<T>(kInitialState + i), shape_.batch * shape_.hidden, state(i, 0).data);
    }
    plan_.run(shape_.steps * shape_.phases(), [&](int64_t stage, const StepTile& tile) {
      const int64_t step = stage / shape_.phases();
      const int phase = stage % shape_.phases();
      add_recurrent_terms(step, phase, tile.trimmed(lengths_, shape_.time(step)));
      activate(step, phase, tile);
    });
  }

 private:
  StepMatrix<T> history(int index, int64_t step) const {
    return step_matrix(a_.output<T>(kHistory), shape_, index * shape_.steps + shape_.time(step));
  }
  // The state before `step`. After the last step, that is the final state.
  StepMatrix<T> state(int index, int64_t step) const {
    return step < shape_.steps ? history(index, step)
                               : step_matrix(a_.output<T>(kFinalState + index), shape_, 0);
  }
  StepMatrix<T> gates(int64_t step) const {
    return step_matrix(a_.output<T>(kGates), shape_, shape_.time(step), shape_.gates);
  }

  void add_recurrent_terms(int64_t step, int phase, const StepTile& tile) const {
    const auto multiply = [&](int gate, StepMatrix<T> left, StepMatrix<T> out, bool accumulate) {
      const T* bias = a_.input<T>(kBiasHh) + gate * shape_.hidden;
      plan_.multiply(weight_, tile, gate, left, out, accumulate, bias);
    };
    if (phase == 1) return multiply(2, history(1, step), gates(step).gate(2), true);
    tile.for_each_gate(0, shape_.cell == Cell::gru_reset_first ? 2 : shape_.gates, [&](int gate) {
      const bool is_kept_apart = shape_.is_gru() && gate == 2;
      multiply(gate, history(0, step), is_kept_apart ? history(1, step) : gates(step).gate(gate),
               !is_kept_apart);
    });
  }

  [[gnu::flatten]] void activate(int64_t step, int phase, const StepTile& tile) const {
    const int64_t time = shape_.time(step);
    const StepMatrix<T> sums = gates(step), output = step_matrix(a_.output<T>(), shape_, time);
    const StepMatrix<T> h = state(0, step), next_h = state(0, step + 1);
    // An LSTM's cell state, or what a GRU saves. A plain RNN uses neither of the two.
    const StepMatrix<T> second = history(shape_.gates > 1, step);
    const StepMatrix<T> next_c = state(shape_.states - 1, step + 1);

    for (int64_t row = tile.first_row; row < tile.end_row; ++row) {
      if (!lengths_.is_active(row, time)) {
        for (int gate = 0; gate < shape_.gates; ++gate) tile.zero(sums.row(row, gate));
        if (phase > 0) continue;
        tile.zero(output.row(row));
        tile.copy(h.row(row), next_h.row(row));
        if (shape_.cell == Cell::lstm) tile.copy(second.row(row), next_c.row(row));
        if (shape_.is_gru()) tile.zero(second.row(row));
        continue;
      }
      tile.for_each_vector<T>([&](auto at) {
        const auto sum = [&](int gate) { return at.read(sums.row(row, gate)); };
        const auto set_gate = [&](int gate, Vector<T> value) {
          at.write(sums.row(row, gate), value);
          return value;
        };
        const auto set_hidden = [&](Vector<T> value) {
          at.write(output.row(row), value);
          at.write(next_h.row(row), value);
        };
        const auto update_gru = [&](Vector<T> z, Vector<T> candidate_sum) {
          const auto n = set_gate(2, tanh(candidate_sum));
          set_hidden(n + z * (at.read(h.row(row)) - n));
        };
        if (shape_.cell == Cell::lstm) {
          const auto i = sigmoid(sum(0)), f = sigmoid(sum(1)), g = tanh(sum(2));
          const auto o = sigmoid(sum(3));
          const auto c =
              set_gate(1, f) * at.read(second.row(row)) + set_gate(0, i) * set_gate(2, g);
          at.write(next_c.row(row), c);
          set_hidden(set_gate(3, o) * tanh(c));
        } else if (!shape_.is_gru()) {
          const auto x = sum(0);
          set_hidden(set_gate(0, shape_.cell == Cell::rnn_tanh ? tanh(x)
                                 : x < 0                       ? Vector<T>{}
                                                               : x));
        } else if (phase == 1) {
          update_gru(sum(1), sum(2));
        } else {
          const auto r = set_gate(0, sigmoid(sum(0))), z = set_gate(1, sigmoid(sum(1)));
          if (shape_.cell == Cell::gru_linear_first) {
            update_gru(z, sum(2) + r * at.read(second.row(row)));
          } else {
            at.write(second.row(row), r * at.read(h.row(row)));
          }
        }
      });
    }
  }

  const RecurrentShape shape_;
  const RecurrentPlan<T>& plan_;
  const KernelArgs& a_;
  const SequenceLengths lengths_;
  const PackedWeight weight_;
};

// Prepares the kernel that computes `gates` from x, the input weight and the input bias.
Kernel prepare_projection(const Signature& s, const RecurrentShape& shape) {
  const int64_t rows = shape.steps * shape.batch;
  if (rows == 0) return {[](const KernelArgs&) {}};
  const Layout& bias = s.inputs[kBiasIh];
  const Layout gates = Layout::row_major(bias.dtype, {rows, shape.width()});
  if (s.inputs[kX].numel() == 0) {
    return {[copy = make_copy_kernel(bias, gates, s.threads)](const KernelArgs& a) {
      run_unary_kernel(copy, a.input(2), a.output());
    }};
  }
  const Layout x = Layout::row_major(bias.dtype, {rows, s.inputs[kX].shape[2]});
  return Registry::of(Backend::native)
      .prepare({"linear", {x, s.inputs[kWeightIh], bias}, {gates}, {}, s.threads});
}

template <class T>
Kernel forward_kernel(const Signature& s) {
  // The layout of an empty operand has lost its shape, and only the states are never empty.
  RecurrentShape shape(s);
  shape.batch = s.inputs[kInitialState].shape[0];
  shape.hidden = s.inputs[kInitialState].shape[1];
  shape.steps = s.outputs[kOutput].numel() / (shape.batch * shape.hidden);

  const RecurrentPlan<T> plan(shape, RecurrentPlan<T>::Pass::forward, s.threads);
  const Kernel projection = prepare_projection(s, shape);
  Kernel kernel;
  // The projection has ended before the weight is packed, so one buffer serves both.
  const auto buffer =
      kernel.scratch.reserve(std::max(projection.scratch.bytes(), plan.packed_bytes()));
  kernel.run = [=](const KernelArgs& a) {
    const Operand inputs[]{a.inputs[kX], a.inputs[kWeightIh], a.inputs[kBiasIh]};
    projection.run({inputs, a.outputs.subspan(kGates, 1), buffer(a)});
    Forward<T>(shape, plan, a, buffer(a)).run();
  };
  return kernel;
}

Kernel prepare(const Signature& s) {
  return visit_floating(compute_dtype(s.inputs[kInitialState].dtype), [&]<class T>() {
    return with_staging(s, with_recurrent_layouts(s), forward_kernel<T>);
  });
}

void check_forward(const Signature& s) {
  const Layout& x = s.inputs[kX];
  check(x.rank() == 3, "an input with three axes");
  check(s.inputs[kWeightHh].rank() == 2, "a recurrent weight with two axes");
  RecurrentShape shape(s);
  shape.steps = x.shape[0];
  shape.batch = x.shape[1];
  shape.hidden = s.inputs[kWeightHh].shape[1];
  check_tensor("weight_ih", s.inputs[kWeightIh], x.dtype, {shape.width(), x.shape[2]});
  check_tensor("weight_hh", s.inputs[kWeightHh], x.dtype, {shape.width(), shape.hidden});
  check_tensor("bias_ih", s.inputs[kBiasIh], x.dtype, {shape.width()});
  check_tensor("bias_hh", s.inputs[kBiasHh], x.dtype, {shape.width()});
  check_tensor("the output", s.outputs[kOutput], x.dtype, shape.output_shape());
  check_tensor("the gates", s.outputs[kGates], x.dtype, shape.gates_shape());
  check_tensor("the history", s.outputs[kHistory], x.dtype, shape.history_shape());
  check_states(s, shape, kInitialState, kFinalState);
}

void add_kernels(Registry& registry) {
  for (const char* op : {"lstm", "gru", "rnn"}) registry.add(op, prepare, check_forward);
}

const KernelRegistration registration(kIsa, add_kernels);

}  // namespace
}  // namespace tenon::TENON_ISA
