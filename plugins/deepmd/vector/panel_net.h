// The embedding net of the mixed layout, on panels, with its backward pass.
//
// The pair of types enters through one row of a table for each slot. That row is either a gate,
// which multiplies the net's output by 1 + w gate, or a bias for the net's first layer.
#pragma once

#include "activation.h"
#include "mixed_slots.h"
#include "panel.h"

namespace deepmd {
namespace {

template <class T, bool IsDual>
class PanelNet {
 public:
  using P = Panel<T, IsDual>;
  using N = typename P::Number;

  PanelNet(const AttentionAttributes& attributes, EmbedMode mode, ScratchAllocator& allocator)
      : attributes_(attributes),
        depth_(attributes.net.widths.size()),
        is_training_(mode >= EmbedMode::weight_gradient) {
    int64_t offset = attributes.pairs() * attributes.pair_width();
    for (int64_t index = 0, inputs = 1; index < depth_; ++index) {
      const int64_t outputs = attributes.net.widths[index];
      const Linear<T> linear(allocator, inputs, outputs, mode != EmbedMode::value, is_training_);
      layers_[index] = {linear, inputs, outputs, offset, offset + linear.weights()};
      offset += linear.weights() + outputs;
      inputs = outputs;
    }
  }

  // `grad_weights` receives the gradient of `weights` in training.
  void load(const T* weights, T* grad_weights) {
    weights_ = weights;
    grad_weights_ = grad_weights;
    for (const Layer& layer : layers()) layer.linear.load(weights + layer.offset);
  }

  void finish_weight_gradient() const {
    for (const Layer& layer : layers()) {
      layer.linear.add_weight_gradient(grad_weights_ + layer.offset);
    }
  }

  // Lays out the panels for an atom with `count` used slots.
  void allocate(ScratchAllocator& allocator, int64_t count) {
    columns_ = {count};
    values_[0] = P(allocator, 2, count);
    for (int64_t index = 0; index < depth_; ++index) {
      arguments_[index] = P(allocator, layers_[index].outputs, count);
      values_[index + 1] = P(allocator, layers_[index].outputs + 1, count);
    }
    const int64_t widest = std::ranges::max(attributes_.net.widths);
    pair_rows_ = allocate_plane<T>(allocator, attributes_.pair_width(), count);
    for (P& panel : temporaries_) panel = P(allocator, widest, count);
    transpose_ = P(allocator, is_training_ ? count : 0, widest + 1);
  }

  // Writes the embeddings of the inputs `x` to `out`. `w` has the slots' weights.
  void forward(std::span<const UsedSlot> slots, P x, P w, P out) const {
    gather_pair_rows(slots);
    columns_.fill(values_[0], 1, x);
    for (int64_t index = 0; index < depth_; ++index) forward_layer(index);
    const P last = values_[depth_];
    if (!attributes_.gated) return columns_.fill(out, attributes_.net.width(), last);
    columns_.fill(out, attributes_.net.width(),
                  [&](int64_t row, int64_t i) { return last(row, i) * factor(w, row, i); });
  }

  // Adds to `grad_x` and `grad_w`, given the gradient of the embeddings, which it overwrites.
  void backward(std::span<const UsedSlot> slots, P w, P grad, P grad_x, P grad_w) const {
    if (attributes_.gated) backward_gate(slots, w, grad, grad_w);
    // `grad` has room only for the net's last layer, so the layers alternate between two others.
    for (int64_t index = depth_ - 1; index >= 0; --index) {
      const P grad_input = temporaries_[1 + index % 2];
      backward_layer(slots, index, grad, grad_input);
      grad = grad_input;
    }
    columns_.fill(grad_x, 1, [&](int64_t, int64_t i) { return grad_x(0, i) + grad(0, i); });
  }

 private:
  struct Layer {
    Linear<T> linear;
    // `offset` and `timesteps` are positions in the weights.
    int64_t inputs, outputs, offset, timesteps;
  };

  std::span<const Layer> layers() const { return std::span(layers_).first(depth_); }

  [[gnu::always_inline]] N factor(P w, int64_t row, int64_t i) const {
    const Vector<T> gate = deepmd::load(pair_rows_[row] + i);
    return (attributes_.smooth ? w(0, i) * gate : N(gate)) + splat<T>(1);
  }

  void gather_pair_rows(std::span<const UsedSlot> slots) const {
    const int64_t width = attributes_.pair_width(), end = padded_columns<T>(columns_.count);
    for_pairs(slots, [&](std::span<const UsedSlot> own) {
      // The last pair also fills the padding lanes.
      const int64_t first = own.data() - slots.data();
      const int64_t last = own.end() == slots.end() ? end : first + own.size();
      const T* from = weights_ + own[0].pair * width;
      for (int64_t row = 0; row < width; ++row) {
        std::fill(pair_rows_[row] + first, pair_rows_[row] + last, from[row]);
      }
    });
  }

  void scatter_pair_rows(std::span<const UsedSlot> slots, P grad) const {
    const int64_t width = attributes_.pair_width();
    for (int64_t j = 0; j < columns_.count; ++j) {
      T* to = grad_weights_ + slots[j].pair * width;
      for (int64_t row = 0; row < width; ++row) to[row] += grad.planes[IsDual][row][j];
    }
  }

  void forward_layer(int64_t index) const {
    const Layer& layer = layers_[index];
    const P x = values_[index], z = arguments_[index], y = values_[index + 1];
    const Columns<T, IsDual> columns = columns_;
    columns.fill_constant(x.from(layer.inputs), 1, 1);
    layer.linear.forward(x, columns.count, z);
    if (index == 0 && !attributes_.gated) {
      columns.fill(z, layer.outputs, [&](int64_t row, int64_t i) {
        return z(row, i) + deepmd::load(pair_rows_[row] + i);
      });
    }
    precompute(attributes_.net.activation, z.planes[0].data,
               round_up(layer.outputs, kTileRows) * z.planes[0].stride);
    const T* timesteps = weights_ + layer.timesteps;
    const bool has_skip = attributes_.net.skips[index];
    with_activation<T>(attributes_.net.activation, [&](auto activation) {
      columns.fill(y, layer.outputs, [&](int64_t row, int64_t i) {
        const Derivatives<T> f = activation(value_of(z(row, i)));
        const N result = chain(z(row, i), f.value, f.slope) * splat(timesteps[row]);
        return has_skip ? result + x(row < layer.inputs ? row : row - layer.inputs, i) : result;
      });
    });
  }

  void backward_gate(std::span<const UsedSlot> slots, P w, P grad, P grad_w) const {
    const int64_t width = attributes_.net.width();
    const P last = values_[depth_], grad_gates = temporaries_[0];
    const Columns<T, IsDual> columns = columns_;
    columns.each(width, [&](int64_t row, int64_t i) {
      const N grad_factor = grad(row, i) * last(row, i);
      if (attributes_.smooth) {
        grad_w.set(0, i, grad_w(0, i) + grad_factor * deepmd::load(pair_rows_[row] + i));
      }
      if (is_training_) {
        grad_gates.set(row, i, attributes_.smooth ? grad_factor * w(0, i) : grad_factor);
      }
      grad.set(row, i, grad(row, i) * factor(w, row, i));
    });
    if (is_training_) scatter_pair_rows(slots, grad_gates);
  }

  void backward_layer(std::span<const UsedSlot> slots, int64_t index, P grad, P grad_input) const {
    const Layer& layer = layers_[index];
    const P z = arguments_[index], grad_z = temporaries_[0];
    const Columns<T, IsDual> columns = columns_;
    const T* timesteps = weights_ + layer.timesteps;
    with_activation<T>(attributes_.net.activation, [&](auto activation) {
      columns.fill(grad_z, layer.outputs, [&](int64_t row, int64_t i) {
        const Derivatives<T> f = activation(value_of(z(row, i)));
        return grad(row, i) * chain(z(row, i), f.slope, f.curvature) * splat(timesteps[row]);
      });
      if (!is_training_) return;
      const auto grad_timestep = [&](int64_t row, int64_t i) {
        const Derivatives<T> f = activation(value_of(z(row, i)));
        return grad(row, i) * chain(z(row, i), f.value, f.slope);
      };
      columns.add_row_sums(grad_weights_ + layer.timesteps, layer.outputs, grad_timestep);
    });
    if (is_training_) {
      if (index == 0 && !attributes_.gated) scatter_pair_rows(slots, grad_z);
      transpose(values_[index], layer.inputs + 1, columns.count, transpose_);
    }
    layer.linear.backward(grad_z, transpose_, columns.count, grad_input, false);
    if (!attributes_.net.skips[index]) return;
    for (int64_t first = 0; first < layer.outputs; first += layer.inputs) {
      columns.fill(grad_input, layer.inputs, [&](int64_t row, int64_t i) {
        return grad_input(row, i) + grad(first + row, i);
      });
    }
  }

  const AttentionAttributes& attributes_;
  int64_t depth_;
  bool is_training_;
  const T* weights_ = nullptr;
  T* grad_weights_ = nullptr;
  std::array<Layer, kMaxLayers> layers_;
  Columns<T, IsDual> columns_{};
  // Each layer's input and, last, the net's output; and each activation's precomputed argument.
  std::array<P, kMaxLayers + 1> values_;
  std::array<P, kMaxLayers> arguments_;
  Matrix<T> pair_rows_;
  std::array<P, 3> temporaries_;
  P transpose_;
};

}  // namespace
}  // namespace deepmd
