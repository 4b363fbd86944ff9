// Running sums along the middle axis of a dense (outer, size, inner) array.
//
// The axis is cut into chunks, and a warp takes one chunk of a few lines. `total` sums each chunk,
// and `scan` starts each chunk from the sums of those before it. No warp waits for another, and the
// order of the additions is fixed.
//
// The host declares `Value`, the wider `Total`, and `kProduct`.

using Index = long long;

constexpr int kLanes = 32;
// How many loads a lane has in flight.
constexpr int kAhead = 8;
constexpr Total kIdentity = kProduct ? 1 : 0;

__device__ inline Total combine(Total a, Total b) { return kProduct ? a * b : a + b; }

// A warp's lanes are (packs, steps, width): so many outer places, places along the axis, and inner
// places. Neighbouring lanes so touch neighbouring elements, whatever the shape.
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

  // Places count from where the scan starts. An exclusive scan is that of the elements one place
  // back, so nothing is subtracted, and an infinity does no harm.
  __device__ void load(const Value* x, Index start, Value (&values)[kAhead]) const {
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      const Index place = start + i * steps + step;
      const bool is_there = is_active && place < end && place >= lag;
      values[i] = is_there ? x[origin + (place - lag) * stride] : static_cast<Value>(kIdentity);
    }
  }

  // The combination of `value` over this lane and the earlier ones of its line.
  __device__ Total prefix(Total value) const {
    for (int distance = 1; distance < steps; distance *= 2) {
      const Total earlier = __shfl_up_sync(0xffffffffu, value, distance * width);
      if (step >= distance) value = combine(earlier, value);
    }
    return value;
  }

  // What the last lane of this one's line holds.
  __device__ Total last(Total value) const {
    return steps > 1 ? __shfl_sync(0xffffffffu, value, last_lane) : value;
  }

  int width, steps, lag, step, last_lane;
  bool is_active;
  // `slot` is the chunk's place in the (outer, chunks, inner) array of sums.
  Index chunk, first, end, origin, stride, slot;
};

extern "C" __global__ void total(const Value* x, Total* sums, Index outer, Index size, Index inner,
                                 Index length, int width, int steps, int exclusive, int reverse) {
  const Lane lane(outer, size, inner, length, width, steps, exclusive, reverse);
  Total sum = kIdentity;
  for (Index start = lane.first; start < lane.end; start += kAhead * steps) {
    Value values[kAhead];
    lane.load(x, start, values);
#pragma unroll
    for (int i = 0; i < kAhead; ++i) sum = combine(sum, values[i]);
  }
  sum = lane.prefix(sum);
  if (lane.is_active && lane.step == steps - 1) sums[lane.slot] = sum;
}

// A chunk starts from the `window` sums before it: all of them, or one if the host has scanned
// them. Unless the scan is exclusive, `y` may be `x`.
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
  for (Index start = lane.first; start < lane.end; start += kAhead * steps) {
    Value values[kAhead];
    lane.load(x, start, values);
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      if (start + i * steps >= lane.end) break;
      const Index place = start + i * steps + lane.step;
      const Total sum = combine(carry, lane.prefix(values[i]));
      if (lane.is_active && place < lane.end) {
        y[lane.origin + place * lane.stride] = static_cast<Value>(sum);
      }
      carry = lane.last(sum);
    }
  }
}
