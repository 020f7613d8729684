// Pairs of atoms under periodic boundaries.
//
// Atoms are wrapped into their cell and sorted by (system, bin). A bin is at least the radius wide
// unless the whole cell is narrower, and is found by bisection, so empty space costs nothing.
// Wrapped positions only filter. A pair near the radius is decided from the positions as they were
// given.
#pragma once

#include <cmath>
#include <functional>
#include <stdexcept>

#include "programs/error_text.h"
#include "programs/views.h"

namespace frontgi {

struct Vec3 {
  double at[3];

  FRONTGI_HOST_DEVICE static Vec3 from(const double* row) { return {row[0], row[1], row[2]}; }
  FRONTGI_HOST_DEVICE Vec3 operator+(Vec3 b) const {
    return {at[0] + b.at[0], at[1] + b.at[1], at[2] + b.at[2]};
  }
  FRONTGI_HOST_DEVICE Vec3 operator*(double factor) const {
    return {at[0] * factor, at[1] * factor, at[2] * factor};
  }
  FRONTGI_HOST_DEVICE Vec3 operator-(Vec3 b) const { return *this + b * -1; }
  FRONTGI_HOST_DEVICE double dot(Vec3 b) const {
    return at[0] * b.at[0] + at[1] * b.at[1] + at[2] * b.at[2];
  }
  FRONTGI_HOST_DEVICE Vec3 cross(Vec3 b) const {
    return {at[1] * b.at[2] - at[2] * b.at[1], at[2] * b.at[0] - at[0] * b.at[2],
            at[0] * b.at[1] - at[1] * b.at[0]};
  }
  FRONTGI_HOST_DEVICE double length() const { return std::sqrt(dot(*this)); }
};

// Whole cells along each axis.
struct Shift {
  int32_t at[3];

  FRONTGI_HOST_DEVICE Shift operator+(Shift b) const {
    return {at[0] + b.at[0], at[1] + b.at[1], at[2] + b.at[2]};
  }
  FRONTGI_HOST_DEVICE Shift operator-(Shift b) const {
    return {at[0] - b.at[0], at[1] - b.at[1], at[2] - b.at[2]};
  }
};

// What is wrong with the input. Each is raised for the lowest row that has it.
enum PeriodicFault { kSingularCell, kThinCell, kBadBatch, kFarAtom, kNoFault };

// Within this many radii of the origin, wrapping errs by less than kSlack radii.
inline constexpr double kFarthest = 0x1p28, kSlack = 0x1p-20;
// The most cells that a shift may span, so that it is exact in float32.
inline constexpr double kMostCells = 0x1p22;
inline constexpr double kMostImages = 0x1p27;

// A system and a bin, in the order in which atoms are sorted. A bin that is one radius wide has a
// number of its own anywhere within kFarthest.
struct BinKey {
  static constexpr int kAxisBits = 30;

  uint64_t major, minor;

  FRONTGI_HOST_DEVICE static BinKey of(uint64_t system, uint64_t x, uint64_t y, uint64_t z) {
    return {system << kAxisBits | x, y << kAxisBits | z};
  }
  FRONTGI_HOST_DEVICE int64_t system() const { return major >> kAxisBits; }
  FRONTGI_HOST_DEVICE int64_t along(int axis) const {
    return (axis == 0 ? major : axis == 1 ? minor >> kAxisBits : minor) & ((1 << kAxisBits) - 1);
  }
  FRONTGI_HOST_DEVICE bool operator==(const BinKey& b) const {
    return major == b.major && minor == b.minor;
  }
  FRONTGI_HOST_DEVICE bool operator<(const BinKey& b) const {
    return (major < b.major) | ((major == b.major) & (minor < b.minor));
  }
};

struct Lattice {
  static constexpr int32_t kMostBins = 1 << BinKey::kAxisBits;

  Vec3 edge[3];  // of the cell; on an open axis, a unit vector at right angles to the others
  Vec3 dual[3];  // gives a position's share of each edge
  bool periodic[3];
  int32_t bins[3], reach[3];  // neighbours are at most `reach` bins away
  double bins_per_edge[3];

  FRONTGI_HOST_DEVICE PeriodicFault set(const double* cell, const bool* pbc, double radius) {
    for (int axis = 0; axis < 3; ++axis) {
      periodic[axis] = pbc[axis];
      edge[axis] = pbc[axis] ? Vec3::from(cell + 3 * axis) : Vec3{};
    }
    for (int axis = 0; axis < 3; ++axis) {
      if (!periodic[axis]) edge[axis] = at_right_angles(edge[(axis + 1) % 3], edge[(axis + 2) % 3]);
    }
    // Rounding to float32 leaves a flat cell about 1e-7 of this volume.
    const double volume = edge[0].dot(edge[1].cross(edge[2]));
    if (!(std::fabs(volume) > 1e-6 * edge[0].length() * edge[1].length() * edge[2].length()))
      return kSingularCell;

    const double width = 1.001 * radius;  // for the rounding of a share
    double images = 1;
    for (int axis = 0; axis < 3; ++axis) {
      dual[axis] = edge[(axis + 1) % 3].cross(edge[(axis + 2) % 3]) * (1 / volume);
      const double fits = 1 / (dual[axis].length() * width);
      const bool is_thin = periodic[axis] && fits < 1;
      bins[axis] = !periodic[axis] || fits > kMostBins ? kMostBins : is_thin ? 1 : fits;
      bins_per_edge[axis] = periodic[axis] ? bins[axis] : fits;
      const double cells = is_thin ? std::ceil(1 / fits) : 1;
      if (cells > kMostCells || (images *= 2 * cells + 1) > kMostImages) return kThinCell;
      reach[axis] = cells;
    }
    return kNoFault;
  }

  FRONTGI_HOST_DEVICE Vec3 offset_of(Shift shift) const {
    return edge[0] * shift.at[0] + edge[1] * shift.at[1] + edge[2] * shift.at[2];
  }

  // The cell that holds `position`. False if that is too far away.
  FRONTGI_HOST_DEVICE bool locate(Vec3 position, double radius, Shift& cell) const {
    cell = {};
    for (int pass = 0; pass < 2; ++pass) {  // the second mends the first's rounding
      const Vec3 rest = position - offset_of(cell);
      double extent = position.length();
      for (int axis = 0; axis < 3; ++axis) {
        if (!periodic[axis]) continue;
        const double cells = cell.at[axis] + std::floor(dual[axis].dot(rest));
        if (!(std::fabs(cells) <= kMostCells)) return false;
        cell.at[axis] = cells;
        extent += (std::fabs(cells) + 1) * edge[axis].length();
      }
      if (!(extent <= kFarthest * radius)) return false;
    }
    return true;
  }

  FRONTGI_HOST_DEVICE BinKey key_of(int64_t system, Vec3 wrapped) const {
    uint64_t bin[3];
    for (int axis = 0; axis < 3; ++axis) {
      const double along = std::floor(dual[axis].dot(wrapped) * bins_per_edge[axis]) +
                           (periodic[axis] ? 0 : kMostBins / 2);
      bin[axis] = along < 0 ? 0 : along < bins[axis] ? along : bins[axis] - 1;
    }
    return BinKey::of(system, bin[0], bin[1], bin[2]);
  }

  // The bins along `axis` that may hold neighbours of those in `key`, counted on into other cells.
  FRONTGI_HOST_DEVICE Range around(BinKey key, int axis) const {
    const int64_t bin = key.along(axis);
    if (periodic[axis]) return {bin - reach[axis], bin + reach[axis] + 1};
    return {bin - (bin > 0), bin + 1 + (bin + 1 < kMostBins)};
  }

  // The cell into which such a bin has run.
  FRONTGI_HOST_DEVICE int32_t cell_of(int64_t bin, int axis) const {
    return bins[axis] == 1 ? bin : (bin >= bins[axis]) - (bin < 0);
  }

 private:
  // Either of the others may be zero.
  FRONTGI_HOST_DEVICE static Vec3 at_right_angles(Vec3 first, Vec3 second) {
    Vec3 normal = first.cross(second);
    if (normal.length() == 0) {
      const Vec3 other = first.length() > 0 ? first : second;
      const double x = std::fabs(other.at[0]), y = std::fabs(other.at[1]);
      normal = other.length() == 0 ? Vec3{1, 0, 0} : other.cross({x <= y ? 1. : 0, x > y ? 1. : 0});
    }
    return normal * (1 / normal.length());
  }
};

struct Atom {
  BinKey key;
  Vec3 wrapped;
  int32_t row;
  Shift cell;
};

// Where the edges go. The shifts are three to an edge, in float32 or else in float64.
struct PeriodicEdges {
  int64_t *source, *target;
  float* narrow_shifts;
  double* wide_shifts;

  FRONTGI_HOST_DEVICE void write(int64_t edge, int64_t from, int64_t to, Shift shift) const {
    source[edge] = from;
    target[edge] = to;
    if (narrow_shifts) {
      for (int axis = 0; axis < 3; ++axis) narrow_shifts[3 * edge + axis] = shift.at[axis];
    } else {
      for (int axis = 0; axis < 3; ++axis) wide_shifts[3 * edge + axis] = shift.at[axis];
    }
  }
};

// Gives room for this many edges.
using AllocateEdges = std::function<PeriodicEdges(int64_t)>;

struct PeriodicSearch {
  Matrix<const double> pos;
  Matrix<const double> cells;  // nine to a row; a single one serves every system
  Matrix<const bool> pbc;      // likewise
  Ids batch;
  double radius;

  // Filled by the kernels.
  const Lattice* lattices = nullptr;
  const Atom* atoms = nullptr;  // by (key, row)

  FRONTGI_HOST_DEVICE int64_t lattice_count() const {
    return cells.rows == 1 ? pbc.rows : cells.rows;
  }

  FRONTGI_HOST_DEVICE PeriodicFault make_lattice(int64_t index, Lattice& lattice) const {
    return lattice.set(cells[cells.rows > 1 ? index : 0], pbc[pbc.rows > 1 ? index : 0], radius);
  }

  FRONTGI_HOST_DEVICE const Lattice& lattice_of(int64_t system) const {
    return lattices[lattice_count() > 1 ? system : 0];
  }
  FRONTGI_HOST_DEVICE const Lattice& lattice_of(const Atom& atom) const {
    return lattice_of(atom.key.system());
  }

  FRONTGI_HOST_DEVICE PeriodicFault make_atom(int64_t row, Atom& atom) const {
    const int64_t system = batch ? batch.unchecked(row) : 0;
    if (system < 0 || system >= (lattice_count() == 1 ? kMaxCount : lattice_count()))
      return kBadBatch;
    atom.row = row;
    const Lattice& lattice = lattice_of(system);
    if (!lattice.locate(Vec3::from(pos[row]), radius, atom.cell)) return kFarAtom;
    atom.wrapped = Vec3::from(pos[row]) - lattice.offset_of(atom.cell);
    atom.key = lattice.key_of(system, atom.wrapped);
    return kNoFault;
  }

  // A squared distance between wrapped positions is surely inside below the one, and outside from
  // the other on. Zero is not sure either, as it may be an atom's own.
  FRONTGI_HOST_DEVICE double surely_inside() const { return radius * radius * (1 - 2 * kSlack); }
  FRONTGI_HOST_DEVICE double surely_outside() const { return radius * radius * (1 + 2 * kSlack); }

  // The definition. It holds for the reverse of a pair exactly when it does for the pair.
  FRONTGI_HOST_DEVICE bool is_edge(int64_t source, const Atom& target, Shift shift) const {
    if (source == target.row && !(shift.at[0] | shift.at[1] | shift.at[2])) return false;
    const Vec3 between =
        Vec3::from(pos[source]) - Vec3::from(pos[target.row]) + lattice_of(target).offset_of(shift);
    return between.dot(between) < radius * radius;
  }

  // Calls visit(places, image) for each run of `atoms` that may be near the bin of `centre`, but
  // for the first `skipped`, until one returns false. A count `starts_nearby`, where most
  // candidates are edges, so that it soon finds out if there are too many.
  template <class Visit>
  FRONTGI_HOST_DEVICE void for_each_run(const Atom& centre, bool starts_nearby, int64_t skipped,
                                        Visit&& visit) const {
    const int64_t own = centre.key.system();
    const auto system_from = [&](int64_t system) {
      return first_where({0, pos.rows},
                         [&](int64_t at) { return atoms[at].key.system() >= system; });
    };
    const Range system = batch ? Range{system_from(own), system_from(own + 1)} : Range{0, pos.rows};
    const Lattice& lattice = lattice_of(centre);
    const Range xs = lattice.around(centre.key, 0), ys = lattice.around(centre.key, 1),
                zs = lattice.around(centre.key, 2);
    const auto nth = [&](Range bins, int64_t index) {
      index += starts_nearby ? bins.size() / 2 : 0;
      return bins.begin + (index < bins.size() ? index : index - bins.size());
    };
    const int64_t runs_along_z = lattice.cell_of(zs.end - 1, 2) - lattice.cell_of(zs.begin, 2) + 1,
                  columns = skipped ? skipped / runs_along_z : 0;
    skipped -= columns * runs_along_z;
    for (int64_t i = columns ? columns / ys.size() : 0, j = columns - i * ys.size(); i < xs.size();
         ++i, j = 0) {
      for (; j < ys.size(); ++j) {
        const int64_t x = nth(xs, i), y = nth(ys, j);
        // The bins of one cell are adjacent along z.
        for (int64_t z = zs.begin, end; z < zs.end; z = end) {
          const Shift image{lattice.cell_of(x, 0), lattice.cell_of(y, 1), lattice.cell_of(z, 2)};
          const int64_t cell_end = (image.at[2] + int64_t{1}) * lattice.bins[2];
          end = cell_end < zs.end ? cell_end : zs.end;
          if (skipped-- > 0) continue;
          const BinKey first = BinKey::of(own, x - image.at[0] * lattice.bins[0],
                                          y - image.at[1] * lattice.bins[1],
                                          z - image.at[2] * lattice.bins[2]),
                       last{first.major, first.minor + (end - z)};
          Range run;
          run.begin = run.end =
              first_where(system, [&](int64_t at) { return !(atoms[at].key < first); });
          while (run.end < system.end && atoms[run.end].key < last) ++run.end;
          if (!visit(run, image)) return;
        }
      }
    }
  }

  [[noreturn]] void raise(PeriodicFault fault, int64_t row) const {
    const std::string cell = cells.rows > 1 ? message("cell[", row, "]") : "cell";
    throw std::invalid_argument(
        fault == kSingularCell
            ? cell + " is singular: its periodic vectors must be finite and independent"
        : fault == kThinCell
            ? message(cell, " is so thin beside r that it needs over ", kMostImages, " images")
        : fault == kBadBatch
            ? message("batch[", row, "] must be between 0 and ",
                      (lattice_count() == 1 ? kMaxCount : lattice_count()) - 1)
            : message("row ", row, " of pos holds NaN or infinity, or it or its cell reaches over ",
                      kFarthest, " times r, or ", kMostCells, " cells, from the origin"));
  }
};

inline void require_countable_pairs(int64_t edges) {
  if (edges <= kMaxCount) return;
  throw std::invalid_argument(
      message("there are at least ", edges, " pairs, but the limit is ", kMaxCount, ": lower r"));
}

// A GPU waits to validate the input, and again to learn the number of edges.
FRONTGI_ENTRY(void, periodic_edges, PeriodicSearch job, const AllocateEdges& allocate)

}  // namespace frontgi
