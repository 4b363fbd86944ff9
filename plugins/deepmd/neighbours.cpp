// neighbour_list finds, for each atom, the nearest atoms of each type within the cutoff.
//
//   coord (frames, atoms, 3), types (atoms) or (frames, atoms), with -1 for a virtual atom
//   box (frames, 9), or (frames, 0) without periodic boundaries
//   vectors (frames, atoms, slots, 3)  from the atom to its neighbour, or zero for an empty slot
//   index (frames, atoms, slots)       the neighbour's atom index (even for an image), or -1
//   counts (frames, atoms, types)      the neighbours within the cutoff, including dropped ones
//
// This is a cell list. Atoms are binned into cells at least one cutoff wide, or one period wide if
// the box is thinner than that. Cells are hashed into buckets by a counting sort, so empty space
// costs nothing. Frames run one after another, and threads take at least 32 atoms each. An atom
// scans the cells around its own. If a type has more neighbours than slots, a max-heap keeps the
// nearest.
//
// With `sort`, each type's slots are filled nearest first. With `nearest_overall`, only the nearest
// `slots` atoms of any type compete for the sections, so one type's excess can displace another's
// neighbours, which its count then omits. Atoms at equal distances are ordered by their index.
#include <array>
#include <bit>
#include <cmath>
#include <tuple>

#include "abi.h"
#include "ops.h"

namespace deepmd {
namespace {

using Point = std::array<double, 3>;
using Cell = std::array<int64_t, 3>;

// These two are in Å. Atoms nearer than kMinDistance count as overlapping.
constexpr double kMaxCoordinate = 1e9;
constexpr double kMinDistance = 1e-6;
constexpr double kMaxImages = 1e5;

double dot(const Point& a, const Point& b) { return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]; }

Point cross(const Point& a, const Point& b) {
  return {a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]};
}

struct Lattice {
  bool is_periodic = false;
  std::array<Point, 3> lattice_vectors{}, reciprocal{};
  // Along each lattice vector: the number of cells in one period, and the number the cutoff spans.
  Cell cells{1, 1, 1}, reach{1, 1, 1};

  explicit Lattice(double cutoff) {
    for (int axis = 0; axis < 3; ++axis) reciprocal[axis][axis] = 1 / cutoff;
  }

  // Returns null, or else a phrase that says what is wrong with the box.
  const char* set_box(const double* box, double cutoff) {
    is_periodic = true;
    if (!std::all_of(box, box + 9, [](double x) { return std::abs(x) < kMaxCoordinate; })) {
      return "is not finite";
    }
    for (int axis = 0; axis < 3; ++axis) {
      std::copy_n(box + 3 * axis, 3, lattice_vectors[axis].begin());
    }
    const double volume = dot(lattice_vectors[0], cross(lattice_vectors[1], lattice_vectors[2]));
    double images = 1;
    for (int axis = 0; axis < 3; ++axis) {
      const Point normal = cross(lattice_vectors[(axis + 1) % 3], lattice_vectors[(axis + 2) % 3]);
      const double height = std::abs(volume) / std::sqrt(dot(normal, normal));
      if (!(height > kMinDistance)) return "is singular";
      images *= 2 * std::ceil(cutoff / height) + 1;
      if (images > kMaxImages) return "is nearly singular, or far too small for the cutoff";
      for (int k = 0; k < 3; ++k) reciprocal[axis][k] = normal[k] / volume;
      cells[axis] = std::max(1.0, height / cutoff);
      reach[axis] = std::ceil(cutoff / height);
    }
    return nullptr;
  }

  void shift(Point& point, int axis, double periods) const {
    for (int k = 0; k < 3; ++k) point[k] += periods * lattice_vectors[axis][k];
  }

  // Wraps `point` into the box, and returns its cell.
  Cell locate(Point& point) const {
    Cell cell;
    for (int axis = 0; axis < 3; ++axis) {
      const double fractional = dot(point, reciprocal[axis]);
      const double whole = std::floor(fractional);
      shift(point, axis, -whole);
      cell[axis] =
          is_periodic ? std::min((fractional - whole) * cells[axis], cells[axis] - 1.0) : whole;
    }
    return cell;
  }
};

struct BinnedAtom {
  Point point;
  Cell cell;
  int32_t index, type;
};

struct Neighbour {
  double distance_squared;
  int32_t index;
  Point vector;

  bool operator<(const Neighbour& other) const {
    return std::tie(distance_squared, index, vector) <
           std::tie(other.distance_squared, other.index, other.vector);
  }
};

// The search's state, all of it in scratch memory.
class NeighbourSearch {
 public:
  NeighbourSearch(const tenon_call* call, ScratchAllocator& allocator)
      : call_(call),
        cutoff_(call->attributes[0].real),
        sel_(integers(call->attributes[1])),
        sorts_(call->attributes[3].integer),
        nearest_overall_(call->attributes[4].integer),
        num_atoms_(call->inputs[0].shape[1]),
        num_slots_(sum(sel_)),
        num_buckets_(std::bit_ceil<uint64_t>(num_atoms_ + 1)),
        lattice_(cutoff_),
        unsorted_(allocator.take<BinnedAtom>(num_atoms_)),
        sorted_(allocator.take<BinnedAtom>(num_atoms_)),
        bucket_starts_(allocator.take<int64_t>(num_buckets_ + 1)),
        section_starts_(allocator.take<int64_t>(sel_.size())),
        found_(allocator.take<Neighbour>(call->threads * 2 * num_slots_)) {}

  int run(int64_t frame) {
    frame_ = frame;
    std::exclusive_scan(sel_.begin(), sel_.end(), section_starts_, int64_t{0});
    if (call_->inputs[1].shape[1] == 9) {
      const double* box = input<double>(call_, 1) + 9 * frame;
      if (const char* problem = lattice_.set_box(box, cutoff_)) {
        return call_->fail(
            call_,
            "the box %s: its rows are (%g, %g, %g), (%g, %g, %g) and (%g, %g, %g). Give three "
            "lattice vectors in Å that span a volume, or no box if the system is not periodic.",
            problem, box[0], box[1], box[2], box[3], box[4], box[5], box[6], box[7], box[8]);
      }
    }
    if (const int status = bin_atoms()) return status;
    return parallel(call_, num_atoms_, 32, [&](int64_t begin, int64_t end, int worker) {
      for (int64_t i = begin; i < end; ++i) {
        list_neighbours(unsorted_[i], found_ + worker * 2 * num_slots_);
      }
    });
  }

 private:
  int64_t bucket(const Cell& cell) const {
    uint64_t hash = 0;
    for (const int64_t coordinate : cell) hash = (hash + coordinate) * 0x9e3779b97f4a7c15;
    return (hash ^ hash >> 32) & (num_buckets_ - 1);
  }

  // Validates the atoms and sorts them by bucket.
  int bin_atoms() {
    std::fill_n(bucket_starts_, num_buckets_ + 1, 0);
    const int32_t* types = input<int32_t>(call_, 2);
    if (call_->inputs[2].ndim == 2) types += frame_ * num_atoms_;
    for (int32_t i = 0; i < num_atoms_; ++i) {
      BinnedAtom& atom = unsorted_[i] = {.index = i, .type = types[i]};
      if (atom.type == -1) continue;
      if (atom.type < 0 || atom.type >= std::ssize(sel_)) {
        return call_->fail(call_, "atom %d has type %d. Use 0 to %zu, or -1 for a virtual atom.", i,
                           atom.type, sel_.size() - 1);
      }
      std::copy_n(input<double>(call_, 0) + 3 * (frame_ * num_atoms_ + i), 3, atom.point.begin());
      if (!(dot(atom.point, atom.point) < kMaxCoordinate * kMaxCoordinate)) {
        return call_->fail(call_, "atom %d is at (%g, %g, %g). Give finite coordinates, in Å.", i,
                           atom.point[0], atom.point[1], atom.point[2]);
      }
      atom.cell = lattice_.locate(atom.point);
      ++bucket_starts_[bucket(atom.cell)];
    }
    std::inclusive_scan(bucket_starts_, bucket_starts_ + num_buckets_ + 1, bucket_starts_);
    for (int64_t i = num_atoms_ - 1; i >= 0; --i) {
      if (unsorted_[i].type >= 0) {
        sorted_[--bucket_starts_[bucket(unsorted_[i].cell)]] = unsorted_[i];
      }
    }
    return TENON_OK;
  }

  // Calls `visit(cell, origin)` for each cell around `cell`, periodic images included. A point in
  // the visited cell minus `origin` is the vector from the centre atom to that image.
  template <int Axis = 0, class Visit>
  void for_cells_around(Cell cell, Point origin, Visit&& visit) const {
    if constexpr (Axis == 3) {
      visit(cell, origin);
    } else {
      const int64_t centre = cell[Axis];
      const int64_t period = lattice_.cells[Axis];
      const int64_t reach = lattice_.reach[Axis];
      for (int64_t coordinate = centre - reach; coordinate <= centre + reach; ++coordinate) {
        const int64_t periods =
            lattice_.is_periodic ? (coordinate + reach * period) / period - reach : 0;
        Point shifted = origin;
        lattice_.shift(shifted, Axis, -periods);
        cell[Axis] = coordinate - periods * period;
        for_cells_around<Axis + 1>(cell, shifted, visit);
      }
    }
  }

  // Adds a neighbour. A full section is a max-heap, whose farthest neighbour is replaced by a
  // nearer one.
  static void insert(const Neighbour& neighbour, std::span<Neighbour> section, int32_t& count) {
    if (count < std::ssize(section)) {
      section[count] = neighbour;
      if (count + 1 == std::ssize(section)) std::make_heap(section.begin(), section.end());
    } else if (!section.empty() && neighbour < section.front()) {
      std::pop_heap(section.begin(), section.end());
      section.back() = neighbour;
      std::push_heap(section.begin(), section.end());
    }
    count += count < INT32_MAX;
  }

  // Writes one atom's rows of the outputs. `found` is this thread's buffer of twice the slots. Its
  // second half holds the nearest atoms of any type.
  void list_neighbours(const BinnedAtom& atom, Neighbour* found) const {
    const int64_t row = frame_ * num_atoms_ + atom.index;
    int32_t* counts = output<int32_t>(call_, 2) + row * sel_.size();
    std::fill_n(counts, sel_.size(), 0);
    std::fill_n(found, num_slots_, Neighbour{.index = -1});
    const auto section = [&](int64_t type) {
      return std::span(found + section_starts_[type], sel_[type]);
    };
    const std::span nearest(found + num_slots_, num_slots_);
    int32_t total = 0;
    const auto visit = [&](const Cell& cell, const Point& origin) {
      const int64_t bucket_index = bucket(cell);
      for (const BinnedAtom& other : std::span(sorted_ + bucket_starts_[bucket_index],
                                               sorted_ + bucket_starts_[bucket_index + 1])) {
        const Point& point = other.point;
        const Point vector{point[0] - origin[0], point[1] - origin[1], point[2] - origin[2]};
        const double distance_squared = dot(vector, vector);
        if (distance_squared >= cutoff_ * cutoff_ || other.cell != cell) continue;
        if (distance_squared >= kMinDistance * kMinDistance) {
          const Neighbour neighbour{distance_squared, other.index, vector};
          insert(neighbour, section(other.type), counts[other.type]);
          if (nearest_overall_) insert(neighbour, nearest, total);
        } else if (other.index > atom.index) {
          call_->fail(call_, "atoms %d and %d overlap. Remove one, or move it.", atom.index,
                      other.index);
        }
      }
    };
    if (atom.type >= 0) for_cells_around(atom.cell, atom.point, visit);
    const bool displaces = total > num_slots_;
    for (int64_t type = 0; (sorts_ || displaces) && type < std::ssize(sel_); ++type) {
      const std::span filled = section(type).first(filled_slots(counts[type], sel_[type]));
      std::sort(filled.begin(), filled.end());
      if (!displaces) continue;
      const auto displaced = std::upper_bound(filled.begin(), filled.end(), nearest.front());
      if (displaced != filled.end()) counts[type] = displaced - filled.begin();
      std::fill(displaced, filled.end(), Neighbour{.index = -1});
    }
    for (int64_t slot = 0; slot < num_slots_; ++slot) {
      std::ranges::copy(found[slot].vector,
                        output<double>(call_, 0) + 3 * (row * num_slots_ + slot));
      output<int32_t>(call_, 1)[row * num_slots_ + slot] = found[slot].index;
    }
  }

  const tenon_call* call_;
  double cutoff_;
  Integers sel_;
  bool sorts_, nearest_overall_;
  int64_t num_atoms_, num_slots_, num_buckets_, frame_ = 0;
  Lattice lattice_;
  BinnedAtom *unsorted_, *sorted_;
  int64_t *bucket_starts_, *section_starts_;
  Neighbour* found_;
};

int shape(tenon_rule* raw_rule) {
  const ShapeRule rule(raw_rule);
  const double cutoff = raw_rule->attributes[0].real;
  rule.require(cutoff > kMinDistance && cutoff < kMaxCoordinate,
               "the cutoff is %g. Use a positive, finite distance in Å.", cutoff);
  const Integers sel = rule.sel(1);
  const tenon_size frames = rule.size(0, 0), atoms = rule.size(0, 1), slots = rule(sum(sel));
  rule.require_at_least(rule(INT32_MAX), atoms, "the maximum number of atoms");
  rule.input(0, "coord", kFloat64, {frames, atoms, rule(3)});
  rule.input(1, "box", kFloat64, {frames, rule(raw_rule->attributes[2].integer ? 9 : 0)});
  if (raw_rule->inputs[2].ndim == 2) {
    rule.input(2, "types", kInt32, {frames, atoms});
  } else {
    rule.input(2, "types", kInt32, {atoms});
  }
  rule.output(0, kFloat64, {frames, atoms, slots, rule(3)});
  rule.output(1, kInt32, {frames, atoms, slots});
  rule.output(2, kInt32, {frames, atoms, rule(std::ssize(sel))});
  return TENON_OK;
}

int kernel(const tenon_call* call) {
  ScratchAllocator allocator(call->scratch);
  NeighbourSearch search(call, allocator);
  for (int64_t frame = 0; frame < call->inputs[0].shape[0]; ++frame) {
    if (const int status = search.run(frame)) return status;
  }
  return TENON_OK;
}

int64_t scratch_bytes(const tenon_call* call) {
  ScratchAllocator allocator;
  const NeighbourSearch search(call, allocator);
  return allocator.bytes();
}

constexpr tenon_attribute kAttributes[]{required("cutoff", TENON_REAL),
                                        required("sel", TENON_INTEGERS),
                                        required("periodic", TENON_INTEGER),
                                        {.name = "sort", .kind = TENON_INTEGER},
                                        {.name = "nearest_overall", .kind = TENON_INTEGER}};
constexpr tenon_op kOps[]{{"neighbour_list", 2, "coord box types", "vectors index counts",
                           kAttributes, 5, shape, kernel, nullptr, scratch_bytes}};

}  // namespace

std::span<const tenon_op> neighbour_ops() { return kOps; }

}  // namespace deepmd
