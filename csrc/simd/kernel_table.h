// The kernels of one instruction set, together with the tile sizes that they were written for.
#pragma once

#include <string>
#include <tuple>
#include <vector>

#include "aggregate/hubs.h"
#include "epilogue/tasks.h"
#include "knn/answers.h"
#include "runtime/cpu.h"
#include "update/sparse_tasks.h"
#include "update/tile_product.h"

namespace frontgi {

template <class T>
struct Kernels {
  using R = Real<T>;

  void (*aggregate_rows)(const Aggregation<T>&, const RowTask<R>&);
  void (*copy_slice)(Matrix<const T>, const R* scale, Matrix<T>);
  void (*edge_dot)(const EdgeDot<T>&, Range edges);

  void (*widen)(Matrix<const T>, Matrix<R>);
  void (*narrow)(Matrix<const R>, Matrix<T>);

  int64_t panel_width;      // the register tile is kStripRows x panel_width
  int64_t inputs_per_word;  // of a TileProduct: 2 with dot-product instructions
  void (*multiply_tile)(const TileProduct<R>&);
  void (*multiply_and_narrow)(const TileProduct<R, T>&);
  void (*pack_panels)(Matrix<const T>, R* panels);
  void (*add_outer_products)(Matrix<const R> left, const R* panels, Matrix<R> total, Upcoming);

  SparseKernels<R> sparse;
  EpilogueKernels<T> epilogue;
  SearchKernels<R> search;
  void (*gravnet_rows)(const GravNetReduction<T>&, Range rows, R* weights);
};

struct IdKernels {
  bool (*below)(Ids, Range, int64_t limit);
  void (*count_loops)(const Csr&, Range rows, int32_t* loops);  // one count for each of the rows
};

struct KernelTable {
  const char* name;
  int64_t vector_bytes;
  IdKernels ids;
  std::tuple<Kernels<float>, Kernels<double>, Kernels<BFloat16>, Kernels<Half>> by_type;
};

// The tables that this CPU can run, fastest first.
const std::vector<const KernelTable*>& supported_kernel_tables();

// The first, or the one that FRONTGI_ISA names.
const KernelTable& kernel_table(const Cpu& cpu);

inline Machine machine_of(const Cpu& cpu) {
  return cpu.machine(kernel_table(cpu).vector_bytes);
}

inline Plan plan_for(const Cpu& cpu, const Workload& job) {
  return choose_plan(job, machine_of(cpu), prices(), cpu.switches);
}

template <class T>
const Kernels<T>& kernels_for(const Cpu& cpu) {
  return std::get<Kernels<T>>(kernel_table(cpu).by_type);
}

}  // namespace frontgi
