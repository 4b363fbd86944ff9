// The backward pass of lstm, gru and rnn, through the steps in reverse order.
//
// The outputs for the initial state hold the gradient of the current state throughout. For each
// step, a tile first completes the hidden state's gradient, by adding the later step's gate
// gradients times the recurrent weight. It then computes its own gate gradients. One more matmul,
// after the first step, ends the pass. recurrent_plan.cpp describes the blocking and the threads.
#include "backends/native/vector/math.h"
#include "backends/native/vector/recurrent_plan.h"
#include "kernel/float_mode.h"
#include "kernel/registry.h"

namespace tenon::TENON_ISA {
namespace {

enum Input { kGates, kHistory, kWeightHh, kOutputGrad, kFinalStateGrad };

// The outputs are the gradient of the input projection, that of the recurrent projection if the op
// is a GRU, and those of the initial state.
size_t first_state_output(const RecurrentShape& shape) { return shape.is_gru() ? 2 : 1; }

// One run of the recurrence.
template <class T>
class Backward {
 public:
  Backward(const RecurrentShape& shape, const RecurrentPlan<T>& plan, const KernelArgs& a,
           std::byte* weight_buffer)
      : shape_(shape),
        plan_(plan),
        a_(a),
        lengths_(a, kFinalStateGrad + shape.states, shape),
        weight_(plan.pack(a.inputs[kWeightHh], weight_buffer)) {}

  void run() const {
    for (int i = 0; i < shape_.states; ++i) {
      std::copy_n(a_.input<T>(kFinalStateGrad + i), shape_.batch * shape_.hidden,
                  state_grad(i).data);
    }
    plan_.run(shape_.steps * shape_.phases() + 1, [&](int64_t stage, const StepTile& tile) {
      const int64_t step = shape_.steps - 1 - stage / shape_.phases();
      const int phase = stage % shape_.phases();
      if (phase == 1) {
        multiply_candidate_grad(shape_.time(step), tile);
      } else if (step + 1 < shape_.steps) {
        add_later_step(shape_.time(step + 1), tile);
      }
      if (step >= 0) differentiate(shape_.time(step), phase, tile);
    });
  }

 private:
  StepMatrix<T> state_grad(int index) const {
    return step_matrix(a_.output<T>(first_state_output(shape_) + index), shape_, 0);
  }
  StepMatrix<T> recurrent_grad(int64_t time) const {
    return step_matrix(a_.output<T>(shape_.is_gru()), shape_, time, shape_.gates);
  }

  void add_later_step(int64_t time, const StepTile& tile) const {
    const StepTile active = tile.trimmed(lengths_, time);
    tile.for_each_gate(0, shape_.cell == Cell::gru_reset_first ? 2 : shape_.gates, [&](int gate) {
      plan_.multiply(weight_, active, gate, recurrent_grad(time).gate(gate), state_grad(0), true);
    });
  }

  // Computes the gradient of the state that the reset gate has scaled. It is kept where the reset
  // gate's own gradient will be.
  void multiply_candidate_grad(int64_t time, const StepTile& tile) const {
    const StepMatrix<T> grad = recurrent_grad(time);
    plan_.multiply(weight_, tile.trimmed(lengths_, time), 2, grad.gate(2), grad, false);
  }

  [[gnu::flatten]] void differentiate(int64_t time, int phase, const StepTile& tile) const {
    const auto gates = step_matrix(a_.input<T>(kGates), shape_, time, shape_.gates);
    const auto output_grad = step_matrix(a_.input<T>(kOutputGrad), shape_, time);
    const auto h = step_matrix(a_.input<T>(kHistory), shape_, time);
    // An LSTM's cell state, or what a GRU saved. A plain RNN uses neither of the two.
    const auto second =
        step_matrix(a_.input<T>(kHistory), shape_, (shape_.gates > 1) * shape_.steps + time);
    const StepMatrix<T> input_grad = step_matrix(a_.output<T>(), shape_, time, shape_.gates);
    const StepMatrix<T> hidden_grad = recurrent_grad(time);
    const StepMatrix<T> h_grad = state_grad(0), c_grad = state_grad(shape_.states - 1);

    for (int64_t row = tile.first_row; row < tile.end_row; ++row) {
      if (!lengths_.is_active(row, time)) {
        for (int gate = 0; gate < (phase == 1 ? 1 : shape_.gates); ++gate) {
          tile.zero(input_grad.row(row, gate));
          tile.zero(hidden_grad.row(row, gate));
        }
        continue;
      }
      tile.for_each_vector<T>([&](auto at) {
        const auto gate = [&](int index) { return at.read(gates.row(row, index)); };
        const auto set_grad = [&](int index, Vector<T> value) {
          at.write(input_grad.row(row, index), value);
        };
        const auto set_gru_grads = [&](int index, Vector<T> value, Vector<T> recurrent) {
          set_grad(index, value);
          at.write(hidden_grad.row(row, index), recurrent);
        };
        if (phase == 1) {
          const auto r = gate(0), scaled_grad = at.read(hidden_grad.row(row));
          const auto dr = scaled_grad * at.read(h.row(row)) * r * (1 - r);
          set_gru_grads(0, dr, dr);
          return at.write(h_grad.row(row), at.read(h_grad.row(row)) + scaled_grad * r);
        }

        const auto dh = at.read(h_grad.row(row)) + at.read(output_grad.row(row));
        at.write(h_grad.row(row), shape_.is_gru() ? dh * gate(1) : Vector<T>{});
        if (shape_.cell == Cell::lstm) {
          const auto i = gate(0), f = gate(1), g = gate(2), o = gate(3);
          const auto c = at.read(second.row(row));
          const auto squashed = tanh(f * c + i * g);
          const auto dc = at.read(c_grad.row(row)) + dh * o * (1 - squashed * squashed);
          set_grad(0, dc * g * i * (1 - i));
          set_grad(1, dc * c * f * (1 - f));
          set_grad(2, dc * i * (1 - g * g));
          set_grad(3, dh * squashed * o * (1 - o));
          at.write(c_grad.row(row), dc * f);
        } else if (shape_.is_gru()) {
          const auto r = gate(0), z = gate(1), n = gate(2);
          const auto dn = dh * (1 - z) * (1 - n * n);
          const auto dz = dh * (at.read(h.row(row)) - n) * z * (1 - z);
          set_gru_grads(1, dz, dz);
          if (shape_.cell == Cell::gru_reset_first) return set_gru_grads(2, dn, dn);
          const auto dr = dn * at.read(second.row(row)) * r * (1 - r);
          set_gru_grads(0, dr, dr);
          set_gru_grads(2, dn, dn * r);
        } else {
          const auto y = gate(0);
          set_grad(0, shape_.cell == Cell::rnn_tanh ? dh * (1 - y * y) : y > 0 ? dh : Vector<T>{});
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

template <class T>
Kernel backward_kernel(const Signature& s) {
  // The layout of an empty operand has lost its shape, and only the states are never empty.
  RecurrentShape shape(s);
  shape.batch = s.inputs[kFinalStateGrad].shape[0];
  shape.hidden = s.inputs[kFinalStateGrad].shape[1];
  shape.steps = s.inputs[kOutputGrad].numel() / (shape.batch * shape.hidden);

  const RecurrentPlan<T> plan(shape, RecurrentPlan<T>::Pass::backward, s.threads);
  Kernel kernel;
  const auto buffer = kernel.scratch.reserve(plan.packed_bytes());
  kernel.run = [=](const KernelArgs& a) {
    const Backward<T> backward(shape, plan, a, buffer(a));
    // A gradient that vanishes over the steps becomes denormal.
    run_flushing_denormals([&] { backward.run(); });
  };
  return kernel;
}

Kernel prepare(const Signature& s) {
  return visit_floating(compute_dtype(s.inputs[kWeightHh].dtype), [&]<class T>() {
    return with_staging(s, with_recurrent_layouts(s), backward_kernel<T>);
  });
}

void check_backward(const Signature& s) {
  const Layout& grad = s.inputs[kOutputGrad];
  check(grad.rank() == 3, "a gradient with three axes");
  RecurrentShape shape(s);
  shape.steps = grad.shape[0];
  shape.batch = grad.shape[1];
  shape.hidden = grad.shape[2];
  check_tensor("the gates", s.inputs[kGates], grad.dtype, shape.gates_shape());
  check_tensor("the history", s.inputs[kHistory], grad.dtype, shape.history_shape());
  check_tensor("weight_hh", s.inputs[kWeightHh], grad.dtype, {shape.width(), shape.hidden});
  for (size_t i = 0; i < first_state_output(shape); ++i) {
    check_tensor("the gates' gradient", s.outputs[i], grad.dtype, shape.gates_shape());
  }
  check_states(s, shape, kFinalStateGrad, first_state_output(shape));
}

void add_kernels(Registry& registry) {
  for (const char* op : {"lstm_backward", "gru_backward", "rnn_backward"}) {
    registry.add(op, prepare, check_backward);
  }
}

const KernelRegistration registration(kIsa, add_kernels);

}  // namespace
}  // namespace tenon::TENON_ISA
