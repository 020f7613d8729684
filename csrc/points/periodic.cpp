// Counts each atom's edges, and then finds them again straight into the result.

#include <numeric>

#include "points/point_kernels.h"

namespace frontgi {
namespace {

constexpr double kCyclesPerAtom = 1000;

// Where bins are crowded, these are counted first. They hold the most pairs for their candidates,
// and so show soonest that there are too many.
constexpr int64_t kNearestRuns = 2;

// Runs make(row) for each of `rows`, and raises the first fault.
template <class Make>
void make_all(Team& team, const PeriodicSearch& job, int64_t rows, const Make& make) {
  std::vector<std::pair<PeriodicFault, int64_t>> faults(team.task_count(), {kNoFault, 0});
  team.share(team.task_count(), [&](int64_t task) {
    const Range part = Range{0, rows}.part(task, team.task_count());
    for (int64_t row = part.begin; row < part.end; ++row) {
      if (const PeriodicFault fault = make(row); fault < faults[task].first)
        faults[task] = {fault, row};
    }
  });
  if (const auto [fault, row] = std::ranges::min(faults); fault != kNoFault) job.raise(fault, row);
}

// Sorts light copies. The systems are usually in order already, and then each is sorted by itself.
Buffer<Atom> sorted(Team& team, const Atom* atoms, int64_t count) {
  struct Place {
    BinKey key;
    int32_t row;

    int64_t system() const { return key.system(); }
  };
  const Buffer<Place> buffer(count);
  Place *const begin = buffer.data(), *const end = begin + count;
  std::transform(atoms, atoms + count, begin,
                 [](const Atom& atom) { return Place{atom.key, atom.row}; });
  const auto precedes = [](const Place& left, const Place& right) {
    return left.key == right.key ? left.row < right.row : left.key < right.key;
  };
  if (!std::ranges::is_sorted(begin, end, {}, &Place::system))
    std::ranges::sort(begin, end, {}, &Place::system);

  // A large system is cut at its middle keys, so that the threads can share it.
  std::vector<Range> parts;
  const int64_t longest = std::max<int64_t>(count / team.size() + 1, 4096);
  for (Place* next = begin; next < end;) {
    Place* const stop = std::ranges::upper_bound(next, end, next->system(), {}, &Place::system);
    parts.push_back({next - begin, stop - begin});
    next = stop;
  }
  for (size_t index = 0; index < parts.size(); ++index) {
    while (parts[index].size() > longest) {
      const Range left = parts[index].part(0, 2), right = parts[index].part(1, 2);
      std::nth_element(begin + left.begin, begin + left.end, begin + right.end, precedes);
      parts[index] = left;
      parts.push_back(right);
    }
  }
  Buffer<Atom> out(count);
  team.share(std::ssize(parts), [&](int64_t task) {
    const Range part = parts[task];
    std::sort(begin + part.begin, begin + part.end, precedes);
    for (int64_t place = part.begin; place < part.end; ++place)
      out[place] = atoms[begin[place].row];
  });
  return out;
}

int64_t pairs_within_bins(const Atom* atoms, int64_t count) {
  int64_t pairs = 0;
  for (int64_t place = 1, earlier = 0; place < count; ++place) {
    earlier = atoms[place].key == atoms[place - 1].key ? earlier + 1 : 0;
    pairs += 2 * earlier;
  }
  return pairs;
}

}  // namespace

void periodic_edges(const Cpu& cpu, PeriodicSearch job, const AllocateEdges& allocate) {
  const int64_t count = job.pos.rows;
  Team team = cpu.team(kCyclesPerAtom * count);
  const Buffer<Lattice> lattices(job.lattice_count());
  make_all(team, job, job.lattice_count(),
           [&](int64_t index) { return job.make_lattice(index, lattices[index]); });
  job.lattices = lattices.data();
  Buffer<Atom> atoms(count);
  make_all(team, job, count, [&](int64_t row) { return job.make_atom(row, atoms[row]); });
  atoms = sorted(team, atoms.data(), count);
  job.atoms = atoms.data();

  const PairUp pair_up = cpu.kernels<PairUp>();
  std::vector<int64_t> next(count);
  const auto total = [&] { return std::reduce(next.begin(), next.end()); };
  const auto pass = [&](const PeriodicEdges* out, int64_t most_runs) {
    std::vector<PairingLeft> left(team.task_count());
    for (int64_t task = 0; task < std::ssize(left); ++task)
      left[task] = {Range{0, count}.part(task, std::ssize(left)), 0, most_runs};
    while (!left.empty()) {
      cpu.slice.pause_if_over();
      team.share(std::ssize(left),
                 [&](int64_t task) { pair_up(job, cpu.slice, left[task], next.data(), out); });
      if (!out) require_countable_pairs(total());
      std::erase_if(left, [](const PairingLeft& task) { return task.places.size() == 0; });
    }
  };
  if (pairs_within_bins(atoms.data(), count) > kMaxCount / 2) {
    pass(nullptr, kNearestRuns);
    std::ranges::fill(next, 0);
  }
  pass(nullptr, INT64_MAX);
  const PeriodicEdges out = allocate(total());
  std::exclusive_scan(next.begin(), next.end(), next.begin(), int64_t{0});
  pass(&out, INT64_MAX);
}

}  // namespace frontgi
