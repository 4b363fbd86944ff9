// Cumulative sums or products along the middle dimension of a dense (outer, size, inner) array.
//
// Algorithm: reduce, then scan. The scanned dimension is cut into chunks, and each warp handles one
// chunk of a few lines (a line is one pair of outer and inner indices). The `total` kernel sums
// each chunk. The `scan` kernel then scans each chunk, starting from the totals of the chunks
// before it. No warp waits for another, and the additions are done in a deterministic order.
//
// The host (scan.py) defines the element type `Value`, the accumulator type `Total` and `kProduct`.

using Index = long long;

constexpr int kLanes = 32;
// The number of loads that each lane has in flight.
constexpr int kUnroll = 8;
constexpr Total kIdentity = kProduct ? 1 : 0;

__device__ inline Total combine(Total a, Total b) { return kProduct ? a * b : a + b; }

// The elements that one thread handles. A warp's lanes form a (packs, steps, width) block of outer
// indices, scan positions and inner indices, so memory accesses are coalesced for any shape.
struct Lane {
  __device__ Lane(Index outer, Index size, Index inner, Index length, int width, int steps,
                  int exclusive, int reverse)
      : width(width), steps(steps), lag(exclusive) {
    const Index warp = (static_cast<Index>(blockIdx.x) * blockDim.x + threadIdx.x) / kLanes;
    const int lane = threadIdx.x % kLanes, packs = kLanes / (width * steps);
    const Index bands = (inner + width - 1) / width, chunks = (size + length - 1) / length;
    const int pack = lane / (width * steps);
    const Index column = warp % bands * width + lane % width;
    const Index row = warp / bands / chunks * packs + pack;
    chunk = warp / bands % chunks;
    step = lane / width % steps;
    last_lane = (lane + (steps - 1 - step) * width) % kLanes;
    is_active = pack < packs && row < outer && column < inner;
    first = chunk * length;
    end = first + length < size ? first + length : size;
    origin = (row * size + (reverse ? size - 1 : 0)) * inner + column;
    stride = reverse ? -inner : inner;
    slot = (row * chunks + chunk) * inner + column;
  }

  // Positions count from the end at which the scan starts. An exclusive scan is an inclusive scan
  // of the input shifted by one position. Nothing is subtracted, so an infinity causes no NaN.
  __device__ void load(const Value* x, Index start, Value (&values)[kUnroll]) const {
#pragma unroll
    for (int i = 0; i < kUnroll; ++i) {
      const Index position = start + i * steps + step;
      const bool in_range = is_active && position < end && position >= lag;
      values[i] = in_range ? x[origin + (position - lag) * stride] : static_cast<Value>(kIdentity);
    }
  }

  // Returns `value` combined over this lane and the earlier lanes of the same line.
  __device__ Total prefix(Total value) const {
    for (int distance = 1; distance < steps; distance *= 2) {
      const Total earlier = __shfl_up_sync(0xffffffffu, value, distance * width);
      if (step >= distance) value = combine(earlier, value);
    }
    return value;
  }

  // Returns the `value` held by the last lane of the same line.
  __device__ Total last(Total value) const {
    return steps > 1 ? __shfl_sync(0xffffffffu, value, last_lane) : value;
  }

  int width, steps, lag, step, last_lane;
  bool is_active;
  // `slot` is the chunk's offset in the (outer, chunks, inner) array of totals.
  Index chunk, first, end, origin, stride, slot;
};

extern "C" __global__ void total(const Value* x, Total* sums, Index outer, Index size, Index inner,
                                 Index length, int width, int steps, int exclusive, int reverse) {
  const Lane lane(outer, size, inner, length, width, steps, exclusive, reverse);
  Total sum = kIdentity;
  for (Index start = lane.first; start < lane.end; start += kUnroll * steps) {
    Value values[kUnroll];
    lane.load(x, start, values);
#pragma unroll
    for (int i = 0; i < kUnroll; ++i) sum = combine(sum, values[i]);
  }
  sum = lane.prefix(sum);
  if (lane.is_active && lane.step == steps - 1) sums[lane.slot] = sum;
}

// Each chunk starts from the `window` totals before it: all of them, or only one if the host has
// already scanned the totals. `y` may alias `x` unless the scan is exclusive.
extern "C" __global__ void scan(const Value* x, Value* y, const Total* sums, Index window,
                                Index outer, Index size, Index inner, Index length, int width,
                                int steps, int exclusive, int reverse) {
  const Lane lane(outer, size, inner, length, width, steps, exclusive, reverse);
  const Index earlier = !lane.is_active ? 0 : lane.chunk < window ? lane.chunk : window;
  Total carry = kIdentity;
#pragma unroll 8
  for (Index back = earlier - lane.step; back > 0; back -= steps) {
    carry = combine(carry, sums[lane.slot - back * inner]);
  }
  carry = lane.last(lane.prefix(carry));
  for (Index start = lane.first; start < lane.end; start += kUnroll * steps) {
    Value values[kUnroll];
    lane.load(x, start, values);
#pragma unroll
    for (int i = 0; i < kUnroll; ++i) {
      if (start + i * steps >= lane.end) break;
      const Index position = start + i * steps + lane.step;
      const Total sum = combine(carry, lane.prefix(values[i]));
      if (lane.is_active && position < lane.end) {
        y[lane.origin + position * lane.stride] = static_cast<Value>(sum);
      }
      carry = lane.last(sum);
    }
  }
}
