// The epilogue of the 8-bit GEMM. A panel's scales and biases stay in registers for all rows of a
// tile. Unless there is an `InPlaceActivation`, each sum is read once and its output written once.
#include "backends/native/vector/integer_epilogue.h"

#include <array>

#include "backends/native/vector/bytes.h"

namespace tenon::TENON_ISA {
namespace {

constexpr int64_t kSumPitch = kIntegerPanelVectors * kFloatLanes;

struct SumTile {
  int32_t* sums;
  int64_t row, rows, column, columns;

  template <class T, class Pointer>
  T* origin(const QuantizedMatrix<Pointer>& matrix) const {
    return static_cast<T*>(matrix.data) + row * matrix.pitch + column;
  }
};

template <class Pointer>
ZeroPoint zero_point_of(const QuantizedMatrix<Pointer>& matrix) {
  return {matrix.dtype, static_cast<uint8_t>(matrix.zero_point)};
}

// Calls `write_rows(compute)` once. `compute(i, values)` stores the values of row `i` before the
// activation, times `factor`.
template <int kVectors, class WriteRows>
[[gnu::always_inline]] inline void with_row_values(const IntegerEpilogue& e, const SumTile tile,
                                                   float factor, const WriteRows& write_rows) {
  const auto count = [&](int j) {
    return j + 1 < kVectors ? kFloatLanes : tile.columns - j * kFloatLanes;
  };
  const PerIndex<float> row_scales = e.row_scales.from(tile.row);
  const PerIndex<float> column_scales = e.column_scales.from(tile.column);
  Vector<float> scales[kVectors], biases[kVectors];
#pragma GCC unroll 4
  for (int j = 0; j < kVectors; ++j) {
    const int64_t start = j * kFloatLanes;
    scales[j] = column_scales.step ? load_up_to(column_scales.data + start, count(j))
                                   : splat(column_scales[0]);
    scales[j] = scales[j] * (row_scales.step ? 1 : row_scales[0]) * factor;
    biases[j] =
        e.bias ? load_up_to(e.bias + tile.column + start, count(j)) * factor : Vector<float>{};
  }
  const auto run = [&](const auto& add_residual) __attribute__((always_inline)) {
    write_rows([&](int64_t i, Vector<float>* values) __attribute__((always_inline)) {
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) {
        const Quads sums = load(tile.sums + i * kSumPitch + j * kFloatLanes);
        const Vector<float> scale = row_scales.step ? scales[j] * row_scales[i] : scales[j];
        values[j] =
            fused_multiply_add(__builtin_convertvector(sums, Vector<float>), scale, biases[j]);
        add_residual(values[j], i, j);
      }
    });
  };
  const int64_t pitch = e.residual.pitch;
  if (!e.residual.data) {
    run([](Vector<float>&, int64_t, int) {});
  } else if (e.residual.dtype == DType::f32) {
    const float* residual = tile.origin<const float>(e.residual);
    run([&](Vector<float>& value, int64_t i, int j) {
      const Vector<float> addend = load_up_to(residual + i * pitch + j * kFloatLanes, count(j));
      value = fused_multiply_add(addend, splat(factor), value);
    });
  } else {
    const uint8_t* residual = tile.origin<const uint8_t>(e.residual);
    const ByteLoader load_centered(zero_point_of(e.residual));
    const float scale = e.residual.scale * factor;
    run([&](Vector<float>& value, int64_t i, int j) {
      const Vector<float> addend = load_centered(residual + i * pitch + j * kFloatLanes, count(j));
      value = fused_multiply_add(addend, splat(scale), value);
    });
  }
}

template <int kVectors>
void write_floats(const IntegerEpilogue& e, const SumTile& tile, float* out, int64_t pitch) {
  const ClampActivation<float> clamp = e.activation->clamp;
  const bool is_clamped = !clamp.is_identity();
  const int64_t tail = tile.columns - (kVectors - 1) * kFloatLanes;
  with_row_values<kVectors>(e, tile, 1, [&](const auto& compute) __attribute__((always_inline)) {
    for (int64_t i = 0, rows = tile.rows; i < rows; ++i) {
      Vector<float> values[kVectors];
      compute(i, values);
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) {
        store_up_to(out + i * pitch + j * kFloatLanes, is_clamped ? clamp(values[j]) : values[j],
                    j + 1 < kVectors ? kFloatLanes : tail);
      }
    }
  });
  e.activation->in_place(out, tile.rows, tile.columns, pitch);
}

template <int kVectors>
void write_bytes(const IntegerEpilogue& e, const SumTile& tile) {
  const float factor = 1 / e.out.scale;
  // An in-place activation follows the clamp, and its scale and shift may leave the clamp's range.
  const auto clamp = e.activation->in_place ? ClampActivation<float>() : e.activation->clamp;
  const ByteRounder rounder(zero_point_of(e.out), clamp.low * factor, clamp.high * factor);
  const auto write_rows = [&](const auto& compute) __attribute__((always_inline)) {
    // Narrow rows share the instructions that pack a vector of bytes.
    constexpr int kRows = ByteRounder::kMaxVectors / kVectors;
    constexpr int kRowBytes = kVectors * kFloatLanes;
    uint8_t* const out = tile.origin<uint8_t>(e.out);
    const int64_t pitch = e.out.pitch, rows = tile.rows, columns = tile.columns;
    int64_t i = 0;
    for (; columns == kRowBytes && i + kRows <= rows; i += kRows) {
      Vector<float> values[kRows * kVectors];
#pragma GCC unroll 4
      for (int r = 0; r < kRows; ++r) compute(i + r, values + r * kVectors);
      rounder.write_rows<kRows>(out + i * pitch, pitch, values);
    }
    for (; i < rows; ++i) {
      Vector<float> values[kVectors];
      compute(i, values);
      rounder.write(out + i * pitch, values, columns);
    }
  };
  if (!e.activation->in_place) return with_row_values<kVectors>(e, tile, factor, write_rows);

  auto* floats = reinterpret_cast<float*>(tile.sums);
  write_floats<kVectors>(e, tile, floats, kSumPitch);
  write_rows([&](int64_t i, Vector<float>* values) {
    for (int j = 0; j < kVectors; ++j) {
      values[j] = load(floats + i * kSumPitch + j * kFloatLanes) * factor;
    }
  });
}

template <int kVectors>
[[gnu::flatten]] void write_tile(const IntegerEpilogue& e, const SumTile& tile) {
  if (e.out.dtype != DType::f32) return write_bytes<kVectors>(e, tile);
  write_floats<kVectors>(e, tile, tile.origin<float>(e.out), e.out.pitch);
}

}  // namespace

void IntegerEpilogue::operator()(int32_t* sums, int64_t row, int64_t rows, int64_t column,
                                 int64_t columns) const {
  static constexpr auto writers = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{&write_tile<I + 1>...};
  }(std::make_integer_sequence<int, kIntegerPanelVectors>());
  const SumTile tile{sums, row, rows, column, columns};
  if (out.dtype != DType::i32) return writers[(columns - 1) / kFloatLanes](*this, tile);
  for (int64_t i = 0; i < rows; ++i) {
    std::copy_n(sums + i * kSumPitch, columns, tile.origin<int32_t>(out) + i * out.pitch);
  }
}

}  // namespace tenon::TENON_ISA
