// neighbour_list: for each atom, the nearest atoms of each type within the cutoff.
//
//   coord (frames, atoms, 3), box (frames, 9) or (frames, 0) if open, types (atoms), -1 if virtual
//   vectors (frames, atoms, slots, 3)  from the atom to its neighbour, or zero
//   index (frames, atoms, slots)       the atom of which that neighbour is an image, or -1
//   counts (frames, atoms, types)      all within the cutoff, kept or not
//
// Atoms are binned in cells at least a cutoff wide. Cells are hashed, so a vacuum costs nothing.
#include <array>
#include <bit>
#include <cmath>

#include "abi.h"
#include "ops.h"

namespace deepmd {
namespace {

using Point = std::array<double, 3>;
using Cell = std::array<int64_t, 3>;

// In Å.
constexpr double kFarthest = 1e9, kOverlap = 1e-6;
constexpr double kMostImages = 1e5;

double dot(const Point& a, const Point& b) { return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]; }

Point cross(const Point& a, const Point& b) {
  return {a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]};
}

struct Lattice {
  bool is_periodic = false;
  std::array<Point, 3> edges{}, reciprocal{};
  // Along each edge: the cells in a period, and how many of them the cutoff spans.
  Cell cells{1, 1, 1}, reach{1, 1, 1};

  explicit Lattice(double cutoff) {
    for (int axis = 0; axis < 3; ++axis) reciprocal[axis][axis] = 1 / cutoff;
  }

  // Returns what is wrong with the box, if anything.
  const char* set_box(const double* box, double cutoff) {
    is_periodic = true;
    if (!std::all_of(box, box + 9, [](double x) { return std::abs(x) < kFarthest; })) {
      return "is not finite";
    }
    for (int axis = 0; axis < 3; ++axis) std::copy_n(box + 3 * axis, 3, edges[axis].begin());
    const double volume = dot(edges[0], cross(edges[1], edges[2]));
    double images = 1;
    for (int axis = 0; axis < 3; ++axis) {
      const Point normal = cross(edges[(axis + 1) % 3], edges[(axis + 2) % 3]);
      const double height = std::abs(volume) / std::sqrt(dot(normal, normal));
      if (!(height > kOverlap)) return "is singular";
      images *= 2 * std::ceil(cutoff / height) + 1;
      if (images > kMostImages) return "is nearly singular, or far too small for the cutoff";
      for (int k = 0; k < 3; ++k) reciprocal[axis][k] = normal[k] / volume;
      cells[axis] = std::max(1.0, height / cutoff);
      reach[axis] = std::ceil(cutoff / height);
    }
    return nullptr;
  }

  void shift(Point& point, int axis, double periods) const {
    for (int k = 0; k < 3; ++k) point[k] += periods * edges[axis][k];
  }

  // Moves `point` into the box.
  Cell locate(Point& point) const {
    Cell cell;
    for (int axis = 0; axis < 3; ++axis) {
      const double place = dot(point, reciprocal[axis]), whole = std::floor(place);
      shift(point, axis, -whole);
      cell[axis] = is_periodic ? std::min((place - whole) * cells[axis], cells[axis] - 1.0) : whole;
    }
    return cell;
  }
};

struct Atom {
  Point point;
  Cell cell;
  int32_t index, type;
};

struct Neighbour {
  double square;
  int32_t index;
  Point vector;

  bool operator<(const Neighbour& other) const {
    return square != other.square ? square < other.square : index < other.index;
  }
};

class Search {
 public:
  Search(const tenon_call* call, Parts& parts)
      : call_(call),
        cutoff_(call->attributes[0].real),
        sel_(integers(call->attributes[1])),
        atoms_(call->inputs[0].shape[1]),
        slots_(sum(sel_)),
        buckets_(std::bit_ceil<uint64_t>(atoms_ + 1)),
        lattice_(cutoff_),
        given_(parts.take<Atom>(atoms_)),
        sorted_(parts.take<Atom>(atoms_)),
        starts_(parts.take<int64_t>(buckets_ + 1)),
        sections_(parts.take<int64_t>(sel_.size())),
        found_(parts.take<Neighbour>(call->threads * slots_)) {}

  int run(int64_t frame) {
    frame_ = frame;
    std::exclusive_scan(sel_.begin(), sel_.end(), sections_, int64_t{0});
    if (call_->inputs[1].shape[1] == 9) {
      if (const char* fault = lattice_.set_box(input<double>(call_, 1) + 9 * frame, cutoff_)) {
        return call_->fail(call_,
                           "the box %s. Give three edges in Å that span a volume, or no box for an "
                           "open system.",
                           fault);
      }
    }
    if (const int status = bin()) return status;
    return parallel(call_, atoms_, 32, [&](int64_t begin, int64_t end, int worker) {
      for (int64_t i = begin; i < end; ++i) list(given_[i], found_ + worker * slots_);
    });
  }

 private:
  int64_t bucket(const Cell& cell) const {
    uint64_t hash = 0;
    for (const int64_t place : cell) hash = (hash + place) * 0x9e3779b97f4a7c15;
    return (hash ^ hash >> 32) & (buckets_ - 1);
  }

  int bin() {
    std::fill_n(starts_, buckets_ + 1, 0);
    for (int32_t i = 0; i < atoms_; ++i) {
      Atom& atom = given_[i] = {.index = i, .type = input<int32_t>(call_, 2)[i]};
      if (atom.type == -1) continue;
      if (atom.type < 0 || atom.type >= std::ssize(sel_)) {
        return call_->fail(call_, "atom %d has type %d. Use 0 to %zu, or -1 for a virtual atom.", i,
                           atom.type, sel_.size() - 1);
      }
      std::copy_n(input<double>(call_, 0) + 3 * (frame_ * atoms_ + i), 3, atom.point.begin());
      if (!(dot(atom.point, atom.point) < kFarthest * kFarthest)) {
        return call_->fail(call_, "atom %d is at (%g, %g, %g). Give finite coordinates, in Å.", i,
                           atom.point[0], atom.point[1], atom.point[2]);
      }
      atom.cell = lattice_.locate(atom.point);
      ++starts_[bucket(atom.cell)];
    }
    std::inclusive_scan(starts_, starts_ + buckets_ + 1, starts_);
    for (int64_t i = atoms_ - 1; i >= 0; --i) {
      if (given_[i].type >= 0) sorted_[--starts_[bucket(given_[i].cell)]] = given_[i];
    }
    return TENON_OK;
  }

  // Calls `visit(cell, origin)` for the cells around `cell`. A point there, less `origin`, is the
  // vector to its image.
  template <int Axis = 0, class Visit>
  void around(Cell cell, Point origin, Visit&& visit) const {
    if constexpr (Axis == 3) {
      visit(cell, origin);
    } else {
      const int64_t own = cell[Axis], period = lattice_.cells[Axis], reach = lattice_.reach[Axis];
      for (int64_t place = own - reach; place <= own + reach; ++place) {
        const int64_t periods =
            lattice_.is_periodic ? (place + reach * period) / period - reach : 0;
        Point shifted = origin;
        lattice_.shift(shifted, Axis, -periods);
        cell[Axis] = place - periods * period;
        around<Axis + 1>(cell, shifted, visit);
      }
    }
  }

  // A full section is a heap, with its farthest neighbour on top.
  static void keep(const Neighbour& neighbour, std::span<Neighbour> section, int32_t& count) {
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

  void list(const Atom& atom, Neighbour* found) const {
    const int64_t row = frame_ * atoms_ + atom.index;
    int32_t* counts = output<int32_t>(call_, 2) + row * sel_.size();
    std::fill_n(counts, sel_.size(), 0);
    std::fill_n(found, slots_, Neighbour{.index = -1});
    const auto visit = [&](const Cell& cell, const Point& origin) {
      const int64_t at = bucket(cell);
      for (const Atom& other : std::span(sorted_ + starts_[at], sorted_ + starts_[at + 1])) {
        const Point& point = other.point;
        const Point vector{point[0] - origin[0], point[1] - origin[1], point[2] - origin[2]};
        const double square = dot(vector, vector);
        if (square >= cutoff_ * cutoff_ || other.cell != cell) continue;
        if (square >= kOverlap * kOverlap) {
          const std::span section(found + sections_[other.type], sel_[other.type]);
          keep({square, other.index, vector}, section, counts[other.type]);
        } else if (other.index > atom.index) {
          call_->fail(call_, "atoms %d and %d overlap. Remove one, or move it.", atom.index,
                      other.index);
        }
      }
    };
    if (atom.type >= 0) around(atom.cell, atom.point, visit);
    for (int64_t slot = 0; slot < slots_; ++slot) {
      std::ranges::copy(found[slot].vector, output<double>(call_, 0) + 3 * (row * slots_ + slot));
      output<int32_t>(call_, 1)[row * slots_ + slot] = found[slot].index;
    }
  }

  const tenon_call* call_;
  double cutoff_;
  Integers sel_;
  int64_t atoms_, slots_, buckets_, frame_ = 0;
  Lattice lattice_;
  Atom *given_, *sorted_;
  int64_t *starts_, *sections_;
  Neighbour* found_;
};

int shape(tenon_rule* given) {
  const Rule rule(given);
  const double cutoff = given->attributes[0].real;
  rule.require(cutoff > kOverlap && cutoff < kFarthest, "a positive cutoff");
  const Integers sel = rule.sel(1);
  const tenon_size frames = rule.size(0, 0), atoms = rule.size(0, 1), slots = rule(sum(sel));
  given->require_at_least(given, rule(INT32_MAX), atoms, "the most atoms");
  rule.input(0, "coord", kFloat64, {frames, atoms, rule(3)});
  rule.input(1, "box", kFloat64, {frames, rule(given->attributes[2].integer ? 9 : 0)});
  rule.input(2, "types", kInt32, {atoms});
  rule.output(0, kFloat64, {frames, atoms, slots, rule(3)});
  rule.output(1, kInt32, {frames, atoms, slots});
  rule.output(2, kInt32, {frames, atoms, rule(std::ssize(sel))});
  return TENON_OK;
}

int kernel(const tenon_call* call) {
  Parts parts(call->scratch);
  Search search(call, parts);
  for (int64_t frame = 0; frame < call->inputs[0].shape[0]; ++frame) {
    if (const int status = search.run(frame)) return status;
  }
  return TENON_OK;
}

int64_t scratch_bytes(const tenon_call* call) {
  Parts parts;
  const Search search(call, parts);
  return parts.bytes();
}

constexpr tenon_attribute kAttributes[]{required("cutoff", TENON_REAL),
                                        required("sel", TENON_INTEGERS),
                                        required("periodic", TENON_INTEGER)};
constexpr tenon_op kOps[]{{"neighbour_list", 1, "coord box types", "vectors index counts",
                           kAttributes, 3, shape, kernel, nullptr, scratch_bytes}};

}  // namespace

std::span<const tenon_op> neighbour_ops() { return kOps; }

}  // namespace deepmd
