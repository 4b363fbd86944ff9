// The forward and backward passes of an embedding net, on one block of scalar inputs.
//
// Algorithm. Order 0 is the net's value, and order 1 is its derivative with respect to the input,
// computed in forward mode. Each layer is one GEMM for each order, then an epilogue that applies
// the activation, the timestep and the skip connection. The backward pass differentiates both
// orders.
//
// Layout. Each input has one row, padded to whole SIMD vectors. The padding lanes hold arbitrary
// finite values. The weights are copied into padded rows, and also transposed for training.
//
// Blocking. A block has at most kBlockSlots rows, so all the layers' activations stay in cache.
#pragma once

#include "activation.h"

namespace deepmd {
namespace {

constexpr int64_t kBlockSlots = 32;

template <class T>
using MatrixByOrder = std::array<Matrix<T>, 2>;

template <class T>
class EmbeddingNet {
 public:
  EmbeddingNet(const NetAttributes& attributes, bool is_training, ScratchAllocator& allocator)
      : activation_(attributes.activation),
        depth_(attributes.widths.size()),
        is_training_(is_training) {
    const auto rows = [&](int64_t columns) {
      return MatrixByOrder<T>{Matrix<T>(allocator, kBlockSlots, columns),
                              Matrix<T>(allocator, kBlockSlots, columns)};
    };
    memory_ = allocator.take<char>(0);
    bytes_ = -allocator.bytes();
    for (int i = 0; i < depth_; ++i) {
      const int64_t in = i ? attributes.widths[i - 1] : 1;
      const int64_t out = attributes.widths[i];
      NetLayer& layer = layers_[i] = {.in = in, .out = out, .skip = attributes.skips[i] != 0};
      layer.x = rows(2 * in + kLanes<T>);
      layer.z = rows(out);
      layer.weights = {allocator, in + 2, out};
      if (!is_training) continue;
      layer.grad_output = rows(out + kLanes<T>);
      layer.transposed = {allocator, out, in};
      layer.grad_matrix = {allocator, round_up(in, kTileRows), out};
      layer.grad_rows = {allocator, 2, out};
    }
    bytes_ += allocator.bytes();
  }

  // Copies in one net's weights, and zeroes their gradients.
  void load_weights(const T* from) {
    std::memset(memory_, 0, bytes_);
    for (NetLayer& layer : std::span(layers_, depth_)) {
      for (int64_t row = 0; row < layer.in + 2; ++row, from += layer.out) {
        std::copy_n(from, layer.out, layer.weights[row]);
        if (!is_training_ || row >= layer.in) continue;
        for (int64_t k = 0; k < layer.out; ++k) layer.transposed[k][row] = from[k];
      }
    }
  }

  // Evaluates the first `NumOrders` orders. The inputs are column 0 of `count` rows of `env`.
  template <int NumOrders>
  void forward(const T* env, int64_t count, const MatrixByOrder<T>& outputs) {
    const int64_t rows = round_up(count, kTileRows);
    for (int64_t row = 0; row < rows; ++row) {
      layers_[0].x[0][row][0] = row < count ? env[4 * row] : 0;
      layers_[0].x[1][row][0] = 1;
    }
    Prefetcher prefetcher{reinterpret_cast<char*>(outputs[0][0]),
                          reinterpret_cast<char*>(outputs[0][count])};
    for (int i = 0; i < depth_; ++i) {
      const NetLayer& layer = layers_[i];
      for (int order = 0; order < NumOrders; ++order) {
        const Matrix<T> bias(order ? nullptr : layer.weights[layer.in], 0);
        gemm<T>({rows, layer.in, layer.out, layer.x[order], layer.weights, layer.z[order], bias,
                 &prefetcher});
        if (layer.skip && layer.out > layer.in) duplicate_rows(layer.x[order], rows, layer.in);
      }
      precompute(activation_, layer.z[0].data, rows * layer.z[0].stride);
      with_activation<T>(activation_, [&](auto activate) {
        if (i + 1 == depth_) return forward_epilogue<NumOrders>(layer, outputs, count, activate);
        forward_epilogue<NumOrders>(layer, layers_[i + 1].x, rows, activate);
      });
    }
  }

  // Accumulates the weight gradients of the last `forward`. The caller must first write the
  // gradient of its outputs to `grad_output()`.
  template <int NumOrders>
  void backward(int64_t count) {
    for (int i = depth_ - 1; i >= 0; --i) {
      const NetLayer& layer = layers_[i];
      with_activation<T>(activation_, [&](auto activate) {
        backward_epilogue<NumOrders>(layer, count, activate);
      });
      for (int order = 0; order < NumOrders; ++order) {
        const Matrix<T> z = layer.z[order], sums = layer.grad_matrix;
        gemm<T>({layer.in, count, layer.out, transposed(layer.x[order]), z, sums, sums});
        if (i == 0) continue;
        const Matrix<T> from = layer.grad_output[order], to = layers_[i - 1].grad_output[order];
        const Matrix<T> residual = layer.skip ? from : Matrix<T>();
        gemm<T>({count, layer.out, layer.in, z, layer.transposed, to, residual});
        if (!layer.skip || layer.out == layer.in) continue;
        for (int64_t row = 0; row < count; ++row) {
          for (int64_t k = 0; k < layer.in; k += kLanes<T>) {
            add(to[row] + k, load(from[row] + layer.in + k));
          }
        }
      }
    }
  }

  MatrixByOrder<T> grad_output() const { return layers_[depth_ - 1].grad_output; }

  void store_gradients(T* to) const {
    for (const NetLayer& layer : std::span(layers_, depth_)) {
      for (int64_t row = 0; row < layer.in + 2; ++row) {
        const T* sums = row < layer.in ? layer.grad_matrix[row] : layer.grad_rows[row - layer.in];
        to = std::copy_n(sums, layer.out, to);
      }
    }
  }

 private:
  struct NetLayer {
    int64_t in, out;
    bool skip;
    // `x` is the input, and `grad_output` the gradient of the output. `z` is the GEMM's result,
    // which the backward pass overwrites with its gradient.
    MatrixByOrder<T> x, z, grad_output;
    // `weights` holds the matrix, then a row of biases and a row of timesteps. `grad_matrix` and
    // `grad_rows` accumulate the gradients of the matrix and of those two rows.
    Matrix<T> weights, transposed, grad_matrix, grad_rows;
  };

  // Appends a copy of each row to itself, for a skip connection that doubles the width.
  static void duplicate_rows(Matrix<T> x, int64_t rows, int64_t width) {
    for (int64_t k = padded<T>(width) - kLanes<T>; k >= 0; k -= kLanes<T>) {
      for (int64_t row = 0; row < rows; ++row) store(x[row] + width + k, load(x[row] + k));
    }
  }

  template <int NumOrders, class Expand>
  static void forward_epilogue(const NetLayer layer, const MatrixByOrder<T> y, int64_t rows,
                               Expand activate) {
    const T* timesteps = layer.weights[layer.in + 1];
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t k = 0; k < layer.out; k += kLanes<T>) {
        const Derivatives<T> f = activate(load(layer.z[0][row] + k));
        unroll<NumOrders>([&](int order) {
          const Vector<T> activated = order ? f.slope * load(layer.z[1][row] + k) : f.value;
          const Vector<T> residual = layer.skip ? load(layer.x[order][row] + k) : Vector<T>{};
          store(y[order][row] + k, activated * load(timesteps + k) + residual);
        });
      }
    }
  }

  template <int NumOrders, class Expand>
  static void backward_epilogue(const NetLayer layer, int64_t rows, Expand activate) {
    for (int64_t k = 0; k < layer.out; k += kLanes<T>) {
      const Vector<T> timestep = load(layer.weights[layer.in + 1] + k);
      Vector<T> grad_bias{}, grad_timestep{};
      for (int64_t row = 0; row < rows; ++row) {
        const Derivatives<T> f = activate(load(layer.z[0][row] + k));
        const Vector<T> grad = load(layer.grad_output[0][row] + k);
        Vector<T> grad_z = grad * f.slope;
        grad_timestep += grad * f.value;
        if constexpr (NumOrders > 1) {
          const Vector<T> grad_derivative = load(layer.grad_output[1][row] + k);
          const Vector<T> along = grad_derivative * load(layer.z[1][row] + k);
          grad_z += along * f.curvature;
          grad_timestep += along * f.slope;
          store(layer.z[1][row] + k, grad_derivative * f.slope * timestep);
        }
        store(layer.z[0][row] + k, grad_z * timestep);
        grad_bias += grad_z * timestep;
      }
      add(layer.grad_rows[0] + k, grad_bias);
      add(layer.grad_rows[1] + k, grad_timestep);
    }
  }

  Activation activation_;
  int depth_;
  bool is_training_;
  NetLayer layers_[kMaxLayers];
  char* memory_;
  int64_t bytes_;
};

}  // namespace
}  // namespace deepmd
