// An embedding net on a block of scalars, a row each. Values are of order 0, and their derivatives
// with respect to the scalar are of order 1. The lanes that pad a row hold finite leftovers.
#pragma once

#include "activation.h"

namespace deepmd {
namespace {

constexpr int64_t kBlock = 32;

template <class T>
using Orders = std::array<Matrix<T>, 2>;

template <class T>
class Net {
 public:
  Net(const Settings& settings, bool trains, Parts& parts)
      : activation_(settings.activation), depth_(settings.widths.size()), trains_(trains) {
    const auto rows = [&](int64_t columns) {
      return Orders<T>{Matrix<T>(parts, kBlock, columns), Matrix<T>(parts, kBlock, columns)};
    };
    memory_ = parts.take<char>(0);
    bytes_ = -parts.bytes();
    for (int i = 0; i < depth_; ++i) {
      const int64_t in = i ? settings.widths[i - 1] : 1, out = settings.widths[i];
      Layer& layer = layers_[i] = {.in = in, .out = out, .skip = settings.skips[i] != 0};
      layer.x = rows(2 * in + kLanes<T>);
      layer.z = rows(out);
      layer.weights = {parts, in + 2, out};
      if (!trains) continue;
      layer.arriving = rows(out + kLanes<T>);
      layer.transposed = {parts, out, in};
      layer.weight_sums = {parts, round_up(in, kTileRows), out};
      layer.row_sums = {parts, 2, out};
    }
    bytes_ += parts.bytes();
  }

  // Takes one net's weights, and clears their gradients.
  void load_weights(const T* from) {
    std::memset(memory_, 0, bytes_);
    for (Layer& layer : std::span(layers_, depth_)) {
      for (int64_t row = 0; row < layer.in + 2; ++row, from += layer.out) {
        std::copy_n(from, layer.out, layer.weights[row]);
        if (!trains_ || row >= layer.in) continue;
        for (int64_t k = 0; k < layer.out; ++k) layer.transposed[k][row] = from[k];
      }
    }
  }

  // The scalars are every fourth value of `env`.
  template <int Count>
  void forward(const T* env, int64_t count, const Orders<T>& outputs) {
    const int64_t rows = round_up(count, kTileRows);
    for (int64_t row = 0; row < rows; ++row) {
      layers_[0].x[0][row][0] = row < count ? env[4 * row] : 0;
      layers_[0].x[1][row][0] = 1;
    }
    Ahead ahead{reinterpret_cast<char*>(outputs[0][0]), reinterpret_cast<char*>(outputs[0][count])};
    for (int i = 0; i < depth_; ++i) {
      const Layer& layer = layers_[i];
      for (int order = 0; order < Count; ++order) {
        const Matrix<T> bias(order ? nullptr : layer.weights[layer.in], 0);
        multiply<T>({rows, layer.in, layer.out, layer.x[order], layer.weights, layer.z[order], bias,
                     &ahead});
        if (layer.skip && layer.out > layer.in) repeat(layer.x[order], rows, layer.in);
      }
      prepare(activation_, layer.z[0].data, rows * layer.z[0].stride);
      with_activation<T>(activation_, [&](auto expand) {
        if (i + 1 == depth_) return finish<Count>(layer, outputs, count, expand);
        finish<Count>(layer, layers_[i + 1].x, rows, expand);
      });
    }
  }

  // Adds to the weights' gradients, from `arriving` at the outputs of the last `forward`.
  template <int Count>
  void backward(int64_t count) {
    for (int i = depth_ - 1; i >= 0; --i) {
      const Layer& layer = layers_[i];
      with_activation<T>(activation_, [&](auto expand) { unfinish<Count>(layer, count, expand); });
      for (int order = 0; order < Count; ++order) {
        const Matrix<T> z = layer.z[order], sums = layer.weight_sums;
        multiply<T>({layer.in, count, layer.out, transposed(layer.x[order]), z, sums, sums});
        if (i == 0) continue;
        const Matrix<T> from = layer.arriving[order], to = layers_[i - 1].arriving[order];
        const Matrix<T> skipped = layer.skip ? from : Matrix<T>();
        multiply<T>({count, layer.out, layer.in, z, layer.transposed, to, skipped});
        if (!layer.skip || layer.out == layer.in) continue;
        for (int64_t row = 0; row < count; ++row) {
          for (int64_t k = 0; k < layer.in; k += kLanes<T>) {
            add(to[row] + k, load(from[row] + layer.in + k));
          }
        }
      }
    }
  }

  Orders<T> arriving() const { return layers_[depth_ - 1].arriving; }

  void store_gradients(T* to) const {
    for (const Layer& layer : std::span(layers_, depth_)) {
      for (int64_t row = 0; row < layer.in + 2; ++row) {
        const T* sums = row < layer.in ? layer.weight_sums[row] : layer.row_sums[row - layer.in];
        to = std::copy_n(sums, layer.out, to);
      }
    }
  }

 private:
  struct Layer {
    int64_t in, out;
    bool skip;
    // The input; the product, and later its gradient; the gradient at the output.
    Orders<T> x, z, arriving;
    // The matrix, then a row of biases and one of timesteps. The gradients of these are summed.
    Matrix<T> weights, transposed, weight_sums, row_sums;
  };

  // Puts a second copy of each row after the first.
  static void repeat(Matrix<T> x, int64_t rows, int64_t width) {
    for (int64_t k = padded<T>(width) - kLanes<T>; k >= 0; k -= kLanes<T>) {
      for (int64_t row = 0; row < rows; ++row) store(x[row] + width + k, load(x[row] + k));
    }
  }

  template <int Count, class Expand>
  static void finish(const Layer layer, const Orders<T> y, int64_t rows, Expand expand) {
    const T* timesteps = layer.weights[layer.in + 1];
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t k = 0; k < layer.out; k += kLanes<T>) {
        const Jet<T> f = expand(load(layer.z[0][row] + k));
        unroll<Count>([&](int order) {
          const Vector<T> own = order ? f.slope * load(layer.z[1][row] + k) : f.value;
          const Vector<T> skipped = layer.skip ? load(layer.x[order][row] + k) : Vector<T>{};
          store(y[order][row] + k, own * load(timesteps + k) + skipped);
        });
      }
    }
  }

  template <int Count, class Expand>
  static void unfinish(const Layer layer, int64_t rows, Expand expand) {
    for (int64_t k = 0; k < layer.out; k += kLanes<T>) {
      const Vector<T> timestep = load(layer.weights[layer.in + 1] + k);
      Vector<T> of_bias{}, of_timestep{};
      for (int64_t row = 0; row < rows; ++row) {
        const Jet<T> f = expand(load(layer.z[0][row] + k));
        const Vector<T> grad = load(layer.arriving[0][row] + k);
        Vector<T> of_z = grad * f.slope;
        of_timestep += grad * f.value;
        if constexpr (Count > 1) {
          const Vector<T> next = load(layer.arriving[1][row] + k);
          const Vector<T> along = next * load(layer.z[1][row] + k);
          of_z += along * f.curve;
          of_timestep += along * f.slope;
          store(layer.z[1][row] + k, next * f.slope * timestep);
        }
        store(layer.z[0][row] + k, of_z * timestep);
        of_bias += of_z * timestep;
      }
      add(layer.row_sums[0] + k, of_bias);
      add(layer.row_sums[1] + k, of_timestep);
    }
  }

  Activation activation_;
  int depth_;
  bool trains_;
  Layer layers_[kMostLayers];
  char* memory_;
  int64_t bytes_;
};

}  // namespace
}  // namespace deepmd
