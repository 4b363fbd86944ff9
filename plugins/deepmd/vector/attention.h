// The attention layers of DPA-1 for one atom, on panels, with their backward pass.
//
// Algorithm. A layer is four projections and two GEMMs over pairs of neighbours, with a softmax
// between those and a layer norm after them. `mixed_embedding.cpp` gives the equations. The output
// projection is already folded into the values. The backward pass needs four GEMMs over pairs.
//
// Layout. In a panel over pairs, a row is a key and a column is a query, so the softmax adds whole
// vectors. The two GEMMs that sum over queries first transpose their right operand.
//
// Blocking. There is none within an atom. With 90 neighbours, a float64 panel takes about 80 kB.
#pragma once

#include "activation.h"
#include "kept.h"
#include "mixed_slots.h"

namespace deepmd {
namespace {

// The logit of a masked key. Unlike minus infinity, it keeps the softmax finite if all are masked.
constexpr double kMaskedLogit = -1e30;

template <class T, bool IsDual>
class AttentionLayers {
 public:
  using P = Panel<T, IsDual>;
  using N = typename P::Number;

  AttentionLayers(const AttentionAttributes& attributes, EmbedMode mode,
                  ScratchAllocator& allocator)
      : attributes_(attributes),
        width_(attributes.net.width()),
        has_backward_(mode != EmbedMode::value),
        is_training_(mode >= EmbedMode::weight_gradient) {
    int64_t offset = attributes.weights() - attributes.layers * attributes.layer_weights();
    for (Layer& layer : layers()) {
      for (int index = 0; index < kProjections; ++index) {
        layer.linears[index] = {allocator, width_, attributes.outputs(index), has_backward_,
                                is_training_};
        layer.offsets[index] = offset;
        offset += layer.linears[index].weights();
      }
      layer.bias = offset;
      offset += 3 * width_;
    }
  }

  // `grad_weights` receives the gradient of `weights` in training.
  void load(const T* weights, T* grad_weights) {
    weights_ = weights;
    grad_weights_ = grad_weights;
    for (const Layer& layer : layers()) {
      for (int i = 0; i < kProjections; ++i) layer.linears[i].load(weights + layer.offsets[i]);
    }
  }

  void finish_weight_gradient() {
    for (const Layer& layer : layers()) {
      for (int i = 0; i < kProjections; ++i) {
        layer.linears[i].add_weight_gradient(grad_weights_ + layer.offsets[i]);
      }
    }
  }

  // Lays out the panels for an atom with `count` used slots.
  void allocate(ScratchAllocator& allocator, int64_t count) {
    columns_ = {count};
    const auto panel = [&](int64_t rows) { return P(allocator, rows, count); };
    // Without a backward pass, all layers share their panels.
    for (int64_t index = 0; index <= attributes_.layers; ++index) {
      values_[index] = index == 0 || has_backward_ ? panel(width_ + 1) : values_[0];
    }
    if (attributes_.layers == 0) return;
    for (int64_t index = 0; index < attributes_.layers; ++index) {
      LayerState& state = states_[index] = states_[0];
      if (index > 0 && !has_backward_) continue;
      for (int i = 0; i < kProjections; ++i) state.projections[i] = panel(attributes_.outputs(i));
      for (P& inverse : state.inverse_lengths) inverse = panel(2);
      state.scores = panel(count);
      state.probabilities = has_backward_ ? panel(count) : state.scores;
      state.standardized = panel(width_);
      state.inverse_deviations = panel(1);
    }
    for (P* small : {&units_, &unit_inverses_, &directions_, &sums_}) *small = panel(4);
    key_bias_ = allocator.take<T>(count);
    factors_ = panel(count);
    attention_ = panel(count);
    if (!has_backward_) return;
    for (P* square : {&swapped_, &grad_factors_, &grad_weight_products_}) *square = panel(count);
    grad_projection_ = panel(std::max(std::ranges::max(attributes_.projections), width_));
    transpose_ = P(allocator, is_training_ ? count : 0, width_ + 1);
  }

  P input() const { return values_[0]; }
  P output() const { return values_[attributes_.layers]; }

  // `env` has the slots' rows of the op's input env as its columns.
  void forward(std::span<const UsedSlot> slots, P env, KeptRows<T> kept) {
    if (attributes_.layers == 0) return;
    kept_ = kept;
    w_ = env.from(4);
    for (int64_t j = 0; j < columns_.count; ++j) {
      const bool is_masked = !attributes_.smooth && w_.planes[0][0][j] == 0;
      const int64_t multiplicity = slots[j].multiplicity;
      key_bias_[j] = is_masked ? kMaskedLogit : multiplicity > 1 ? std::log(multiplicity) : 0;
    }
    compute_factors(env);
    for (int64_t index = 0; index < attributes_.layers; ++index) {
      project(index);
      softmax(states_[index]);
      attend(index);
    }
  }

  // Turns the gradient of the output into that of the input, in place, and adds to `grad_env`.
  void backward(P grad, P grad_env) const {
    if (attributes_.layers == 0) return;
    columns_.fill_constant(grad_factors_, columns_.count, 0);
    columns_.fill_constant(grad_weight_products_, columns_.count, 0);
    for (int64_t index = attributes_.layers - 1; index >= 0; --index) {
      backward_norm(index, grad);
      if (is_training_) transpose(values_[index], width_ + 1, columns_.count, transpose_);
      backward_values(index, grad);
      backward_softmax(states_[index]);
      backward_scores(index, grad);
    }
    backward_factors(grad_env);
  }

 private:
  static constexpr int kKey = AttentionAttributes::kKey, kQuery = AttentionAttributes::kQuery;
  static constexpr int kLength = AttentionAttributes::kLength, kValue = AttentionAttributes::kValue;
  static constexpr int kProjections = AttentionAttributes::kProjections;

  struct Layer {
    std::array<Linear<T>, kProjections> linears;
    // These are positions in the weights. The norm's weight and its bias follow the output's bias.
    std::array<int64_t, kProjections> offsets;
    int64_t bias;
  };

  // What a layer's forward pass leaves for its backward pass.
  struct LayerState {
    std::array<P, kProjections> projections;
    std::array<P, kValue> inverse_lengths;
    P scores, probabilities, standardized, inverse_deviations;
  };

  std::span<Layer> layers() { return std::span(layers_).first(attributes_.layers); }

  int64_t direction_rows() const { return attributes_.angular ? 3 : 1; }

  void clear_diagonal(P square) const {
    for (const Matrix<T>& plane : square.planes) {
      for (int64_t j = 0; j < columns_.count; ++j) plane[j][j] = 0;
    }
  }

  // Computes the factors of the softmax, which are the dot products of the weighted directions.
  void compute_factors(P env) const {
    const int64_t count = columns_.count, rows = direction_rows();
    if (attributes_.angular) {
      columns_.fill(units_, 3, env.from(1));
      columns_.normalize(units_, 3, attributes_.min_length, unit_inverses_);
    } else {
      columns_.fill_constant(units_, 1, 1);
    }
    columns_.fill(directions_, rows, [&](int64_t a, int64_t i) { return units_(a, i) * w_(0, i); });
    multiply({count, rows, count, true}, directions_, directions_, factors_);
    if (attributes_.hollow) clear_diagonal(factors_);
  }

  void project(int64_t index) {
    const LayerState& state = states_[index];
    columns_.fill_constant(values_[index].from(width_), 1, 1);
    for (int i = 0; i < kProjections; ++i) {
      const P out = state.projections[i];
      const int64_t rows = attributes_.outputs(i);
      kept_.produce(out, rows, rows, columns_.count, [&](int first_plane) {
        layers_[index].linears[i].forward(values_[index], columns_.count, out, first_plane);
      });
      if (!attributes_.normalize) continue;
      if (i == kValue) {
        columns_.scale(out, rows, state.inverse_lengths[kLength]);
      } else {
        columns_.normalize(out, rows, attributes_.min_length, state.inverse_lengths[i]);
      }
    }
  }

  // Computes the probabilities, and in `attention_` their products with the factors.
  void softmax(const LayerState& state) {
    const Columns<T, IsDual> columns = columns_;
    const int64_t count = columns.count;
    const P scores = state.scores, p = state.probabilities, w = w_, sums = sums_;
    const P maxima = sums.from(1), attention = attention_, factors = factors_;
    kept_.produce(scores, count, attributes_.slots(), count, [&](int first_plane) {
      multiply({count, attributes_.outputs(kKey), count, true}, state.projections[kKey],
               state.projections[kQuery], scores, first_plane);
    });
    const Vector<T> scale = splat<T>(attributes_.scale), shift = splat<T>(attributes_.shift);
    const T* key_bias = key_bias_;
    columns.fill_constant(maxima, 1, 2 * kMaskedLogit);
    columns.each(count, [&](int64_t j, int64_t i) {
      const N logit =
          (scores(j, i) * scale + shift) * w(0, i) * w.broadcast(0, j) + splat(key_bias[j]);
      const Vector<T> value = value_of(logit), maximum = value_of(maxima(0, i));
      maxima.set(0, i, N(value > maximum ? value : maximum));
      p.set(j, i, logit);
    });
    columns.fill_constant(sums, 1, 0);
    columns.each(round_up(count, kTileRows) / kTileRows, [&](int64_t tile, int64_t i) {
      Vector<T> powers[kTileRows];
      const auto key = [&](int k) { return tile * kTileRows + k; };
      unroll<kTileRows>([&](int k) {
        powers[k] = value_of(p(std::min(key(k), count - 1), i)) - value_of(maxima(0, i));
      });
      exp_of_negative<T>(powers);
      N total = sums(0, i);
      unroll<kTileRows>([&](int k) {
        if (key(k) >= count) return;
        const N power = chain(p(key(k), i), powers[k], powers[k]);
        p.set(key(k), i, power);
        total = total + power;
      });
      sums.set(0, i, total);
    });
    columns.fill(sums, 1, [&](int64_t, int64_t i) { return N(splat<T>(1)) / sums(0, i); });
    columns.each(count, [&](int64_t j, int64_t i) {
      const N probability = p(j, i) * sums(0, i);
      p.set(j, i, probability);
      attention.set(j, i, probability * factors(j, i));
    });
  }

  // Adds the attended values to the layer's input, and applies the layer norm.
  void attend(int64_t index) {
    const LayerState& state = states_[index];
    const Columns<T, IsDual> columns = columns_;
    const P x = values_[index], y = state.standardized, out = values_[index + 1];
    const P means = sums_, inverse = state.inverse_deviations;
    const T *bias = weights_ + layers_[index].bias, *gamma = bias + width_, *beta = gamma + width_;
    const Vector<T> share = splat(T(1) / width_), epsilon = splat<T>(attributes_.epsilon);
    kept_.produce(y, width_, width_, columns.count, [&](int first_plane) {
      multiply({width_, columns.count, columns.count}, state.projections[kValue], attention_, y,
               first_plane);
    });
    columns.sum_rows(means, width_, [&](int64_t row, int64_t i) {
      const N sum = y(row, i) + x(row, i) + splat(bias[row]);
      y.set(row, i, sum);
      return sum * share;
    });
    columns.sum_rows(inverse, width_, [&](int64_t row, int64_t i) {
      const N centred = y(row, i) - means(0, i);
      return centred * centred;
    });
    columns.fill(inverse, 1, [&](int64_t, int64_t i) {
      return inverse_root<T>(inverse(0, i) * share + epsilon, std::numeric_limits<T>::min());
    });
    columns.each(width_, [&](int64_t row, int64_t i) {
      const N standardized = (y(row, i) - means(0, i)) * inverse(0, i);
      y.set(row, i, standardized);
      out.set(row, i, standardized * splat(gamma[row]) + splat(beta[row]));
    });
  }

  void backward_norm(int64_t index, P grad) const {
    const Columns<T, IsDual> columns = columns_;
    const P y = states_[index].standardized, inverse = states_[index].inverse_deviations;
    const P means = sums_, along = sums_.from(1);
    const int64_t bias = layers_[index].bias;
    const T* gamma = weights_ + bias + width_;
    if (is_training_) {
      columns.add_row_sums(grad_weights_ + bias + width_, width_,
                           [&](int64_t row, int64_t i) { return grad(row, i) * y(row, i); });
      columns.add_row_sums(grad_weights_ + bias + 2 * width_, width_, grad);
    }
    const T share = T(1) / width_;
    columns.fill_constant(sums_, 2, 0);
    columns.each(width_, [&](int64_t row, int64_t i) {
      const N term = grad(row, i) * splat(gamma[row] * share);
      means.set(0, i, means(0, i) + term);
      along.set(0, i, along(0, i) + term * y(row, i));
    });
    columns.fill(grad, width_, [&](int64_t row, int64_t i) {
      return (grad(row, i) * splat(gamma[row]) - means(0, i) - y(row, i) * along(0, i)) *
             inverse(0, i);
    });
    if (is_training_) columns.add_row_sums(grad_weights_ + bias, width_, grad);
  }

  // Adds the gradient that `grad_projection_` causes in the layer's input to `grad`.
  void backward_projection(int64_t index, int projection, P grad) const {
    layers_[index].linears[projection].backward(grad_projection_, transpose_, columns_.count, grad,
                                                true);
  }

  // Leaves the gradient of the attention matrix in `attention_`.
  void backward_values(int64_t index, P grad) const {
    const LayerState& state = states_[index];
    const Columns<T, IsDual> columns = columns_;
    const int64_t count = columns.count;
    const P values = state.projections[kValue], grad_values = grad_projection_;
    const P p = state.probabilities, factors = factors_, along = sums_;
    // The last layer's attention matrix is still there.
    if (index + 1 < attributes_.layers) {
      columns.fill(attention_, count,
                   [&](int64_t j, int64_t i) { return p(j, i) * factors(j, i); });
    }
    transpose(attention_, count, count, swapped_);
    multiply({width_, count, count}, grad, swapped_, grad_values);
    multiply({count, width_, count, true}, values, grad, attention_);
    if (!attributes_.normalize) return backward_projection(index, kValue, grad);
    const P inverse = state.inverse_lengths[kLength], units = state.projections[kLength];
    columns.sum_rows(along, width_, [&](int64_t row, int64_t i) {
      const N gradient = grad_values(row, i);
      grad_values.set(row, i, gradient * inverse(0, i));
      return gradient * values(row, i);
    });
    backward_projection(index, kValue, grad);
    columns.fill(along, 1, [&](int64_t, int64_t i) {
      return N{} - along(0, i) * inverse(0, i) * inverse(1, i);
    });
    columns.fill(grad_projection_, attributes_.outputs(kLength),
                 [&](int64_t row, int64_t i) { return units(row, i) * along(0, i); });
    backward_projection(index, kLength, grad);
  }

  // Turns the gradient of the attention matrix into that of the scores, in place.
  void backward_softmax(const LayerState& state) const {
    const Columns<T, IsDual> columns = columns_;
    const P grad = attention_, p = state.probabilities, scores = state.scores, along = sums_;
    const P w = w_, factors = factors_, grad_factors = grad_factors_;
    const P grad_products = grad_weight_products_;
    const Vector<T> scale = splat<T>(attributes_.scale), shift = splat<T>(attributes_.shift);
    columns.sum_rows(along, columns.count, [&](int64_t j, int64_t i) {
      const N grad_factor = grad(j, i) * p(j, i), term = grad_factor * factors(j, i);
      grad_factors.set(j, i, grad_factors(j, i) + grad_factor);
      grad.set(j, i, term);
      return term;
    });
    columns.fill(grad, columns.count, [&](int64_t j, int64_t i) {
      const N grad_logit = grad(j, i) - p(j, i) * along(0, i);
      grad_products.set(j, i, grad_products(j, i) + grad_logit * (scores(j, i) * scale + shift));
      return grad_logit * w(0, i) * (w.broadcast(0, j) * scale);
    });
  }

  void backward_scores(int64_t index, P grad) const {
    const LayerState& state = states_[index];
    const int64_t count = columns_.count, keys = attributes_.outputs(kKey);
    const auto finish = [&](int projection) {
      if (attributes_.normalize) {
        columns_.normalize_backward(grad_projection_, state.projections[projection],
                                    attributes_.outputs(projection),
                                    state.inverse_lengths[projection], sums_);
      }
      backward_projection(index, projection, grad);
    };
    multiply({keys, count, count}, state.projections[kKey], attention_, grad_projection_);
    columns_.fill_constant(grad_projection_.from(keys), attributes_.outputs(kQuery) - keys, 0);
    finish(kQuery);
    transpose(attention_, count, count, swapped_);
    multiply({keys, count, count}, state.projections[kQuery], swapped_, grad_projection_);
    finish(kKey);
  }

  // Writes the gradient of x to `sums_`, given the gradient of the matrix x^T x.
  void backward_gram(P x, int64_t rows, P grad) const {
    const int64_t count = columns_.count;
    transpose(grad, count, count, swapped_);
    multiply({rows, count, count}, x, grad, sums_);
    multiply({rows, count, count, false, true}, x, swapped_, sums_);
  }

  void backward_factors(P grad_env) const {
    const P grad = sums_;
    const auto add_to_env = [&](int64_t first, int64_t rows) {
      columns_.fill(grad_env.from(first), rows,
                    [&](int64_t a, int64_t i) { return grad_env(first + a, i) + grad(a, i); });
    };
    backward_gram(w_, 1, grad_weight_products_);
    add_to_env(4, 1);
    if (attributes_.hollow) clear_diagonal(grad_factors_);
    backward_gram(directions_, direction_rows(), grad_factors_);
    columns_.each(direction_rows(), [&](int64_t a, int64_t i) {
      grad_env.set(4, i, grad_env(4, i) + grad(a, i) * units_(a, i));
    });
    if (!attributes_.angular) return;
    columns_.scale(grad, 3, w_);
    columns_.normalize_backward(grad, units_, 3, unit_inverses_, grad.from(3));
    add_to_env(1, 3);
  }

  const AttentionAttributes& attributes_;
  int64_t width_;
  bool has_backward_, is_training_;
  const T* weights_ = nullptr;
  T* grad_weights_ = nullptr;
  std::array<Layer, kMaxLayers> layers_;
  Columns<T, IsDual> columns_{};
  // Each layer's input, and last the output.
  std::array<P, kMaxLayers + 1> values_;
  std::array<LayerState, kMaxLayers> states_;
  // These have up to four rows. `directions_` is `units_` times w.
  P w_, units_, unit_inverses_, directions_, sums_;
  T* key_bias_ = nullptr;
  // These have a row for each key. The weight products are w[i] w[j] in the logits.
  P factors_, attention_, swapped_, grad_factors_, grad_weight_products_;
  P grad_projection_, transpose_;
  KeptRows<T> kept_;
};

}  // namespace
}  // namespace deepmd
