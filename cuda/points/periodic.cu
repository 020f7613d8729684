// A thread per atom counts its edges, and then finds them again straight into the result.

#include "cuda/runtime/device.h"
#include "programs/lattice.h"

namespace frontgi::gpu {
namespace {

struct FirstFaults {
  uint32_t row[kNoFault];

  __device__ void note(PeriodicFault fault, int64_t at) {
    if (fault != kNoFault) atomicMin(row + fault, static_cast<uint32_t>(at));
  }
};

__global__ void make_lattices(PeriodicSearch job, Lattice* lattices, FirstFaults* faults) {
  const int64_t index = thread_index();
  if (index < job.lattice_count()) faults->note(job.make_lattice(index, lattices[index]), index);
}

__global__ void make_atoms(PeriodicSearch job, Atom* atoms, uint64_t* keys, int32_t* rows,
                           FirstFaults* faults) {
  const int64_t row = thread_index();
  if (row >= job.pos.rows || faults->row[kSingularCell] != kNone || faults->row[kThinCell] != kNone)
    return;
  faults->note(job.make_atom(row, atoms[row]), row);
  keys[row] = atoms[row].key.minor;
  rows[row] = row;
}

__global__ void list_major_keys(const Atom* atoms, const int32_t* rows, int64_t count,
                                uint64_t* keys) {
  if (thread_index() < count) keys[thread_index()] = atoms[rows[thread_index()]].key.major;
}

__global__ void arrange_atoms(const Atom* atoms, const int32_t* rows, int64_t count, Atom* out) {
  if (thread_index() < count) out[thread_index()] = atoms[rows[thread_index()]];
}

// An atom adds its pairs to the running total in batches of this many.
constexpr int64_t kReported = 256;

// Without `out`, it writes each atom's count to `starts`. Counting stops once `total` is past the
// limit, and the counts then add up to more than that too.
__global__ void pair_up(PeriodicSearch job, int64_t* starts, unsigned long long* total,
                        PeriodicEdges out) {
  if (thread_index() >= job.pos.rows) return;
  bool is_hopeless = false;
  const Atom target = job.atoms[thread_index()];
  int64_t next = out.source ? starts[target.row] : 0;
  job.for_each_run(target, !out.source, 0, [&](Range places, Shift image) {
    const Vec3 centre = target.wrapped - job.lattice_of(target).offset_of(image);
    for (int64_t place = places.begin; place < places.end && !is_hopeless; ++place) {
      const Atom& source = job.atoms[place];
      const double distance = (source.wrapped - centre).dot(source.wrapped - centre);
      if (distance >= job.surely_outside()) continue;
      const Shift shift = image - source.cell + target.cell;
      const bool is_sure = distance > 0 && distance < job.surely_inside();
      if (!is_sure && !job.is_edge(source.row, target, shift)) continue;
      if (out.source) out.write(next, source.row, target.row, shift);
      if (++next % kReported == 0 && !out.source)
        is_hopeless = atomicAdd(total, 0ull + kReported) > 0ull + kMaxCount;
    }
    return !is_hopeless;
  });
  if (!out.source) starts[target.row] = next;
}

DeviceBuffer<Atom> sorted_atoms(const Gpu& gpu, const PeriodicSearch& job, FirstFaults* faults) {
  const int64_t count = job.pos.rows;
  const Grid grid = Grid::of_threads(count);
  const DeviceBuffer<Atom> atoms(gpu, count), sorted(gpu, count);
  const DeviceBuffer<uint64_t> keys(gpu, count), sorted_keys(gpu, count);
  DeviceBuffer<int32_t> rows(gpu, count), order(gpu, count);
  FRONTGI_LAUNCH(gpu, grid, make_atoms, job, atoms.data(), keys.data(), rows.data(), faults);
  const FirstFaults found = read_back(gpu, faults);
  for (int fault = 0; fault < kNoFault; ++fault) {
    if (found.row[fault] != kNone) job.raise(static_cast<PeriodicFault>(fault), found.row[fault]);
  }
  if (count == 0) return sorted;
  sort_pairs(gpu, keys.data(), sorted_keys.data(), rows.data(), order.data(), count,
             2 * BinKey::kAxisBits);
  std::swap(rows, order);
  FRONTGI_LAUNCH(gpu, grid, list_major_keys, atoms.data(), rows.data(), count, keys.data());
  sort_pairs(gpu, keys.data(), sorted_keys.data(), rows.data(), order.data(), count,
             BinKey::kAxisBits + (job.batch ? 31 : 0));
  FRONTGI_LAUNCH(gpu, grid, arrange_atoms, atoms.data(), order.data(), count, sorted.data());
  return sorted;
}

}  // namespace

void periodic_edges(const Gpu& gpu, PeriodicSearch job, const AllocateEdges& allocate) {
  const DeviceBuffer<FirstFaults> faults(gpu, 1);
  fill_bytes(gpu, faults.data(), 0xff, sizeof(FirstFaults));
  const DeviceBuffer<Lattice> lattices(gpu, job.lattice_count());
  FRONTGI_LAUNCH(gpu, Grid::of_threads(job.lattice_count()), make_lattices, job, lattices.data(),
                 faults.data());
  job.lattices = lattices.data();
  const DeviceBuffer<Atom> atoms = sorted_atoms(gpu, job, faults.data());
  job.atoms = atoms.data();

  const int64_t count = job.pos.rows;
  const DeviceBuffer<int64_t> starts(gpu, count + 2);
  auto* const total = reinterpret_cast<unsigned long long*>(starts.data() + count + 1);
  fill_bytes(gpu, starts.data() + count, 0, 2 * sizeof(int64_t));
  FRONTGI_LAUNCH(gpu, Grid::of_threads(count), pair_up, job, starts.data(), total, PeriodicEdges{});
  exclusive_sum(gpu, starts.data(), count + 1);
  const int64_t edges = read_back(gpu, starts.data() + count);
  require_countable_pairs(edges);
  const PeriodicEdges out = allocate(edges);
  if (edges > 0)
    FRONTGI_LAUNCH(gpu, Grid::of_threads(count), pair_up, job, starts.data(), total, out);
}

}  // namespace frontgi::gpu
