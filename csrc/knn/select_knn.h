#pragma once

#include "programs/knn_jobs.h"
#include "runtime/cpu.h"

namespace frontgi {

template <class T>
SearchReport select_knn(const Cpu& cpu, const Search<T>& job, Neighbours<Real<T>> out);

// Integer points as seen from `origin`.
void subtract_origin(const Cpu& cpu, Matrix<const int64_t> points, const int64_t* origin,
                     Matrix<double> out);

// From the lengths of rows to their starts.
void exclusive_sum(const Cpu& cpu, int64_t* values, int64_t count);

// A padded table as an edge list.
void list_edges(const Cpu& cpu, Matrix<const int64_t> table, int64_t* neighbour, int64_t* query);

// `index` as a CSR's col. Padding becomes `sources`, a node past the last.
void neighbour_col(const Cpu& cpu, Matrix<const int64_t> index, int64_t sources, int32_t* col);

template <class T>
void gravnet_reduce(const Cpu& cpu, const GravNetReduction<T>& job);

}  // namespace frontgi
