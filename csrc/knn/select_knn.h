#pragma once

#include <span>

#include "knn/search.h"
#include "runtime/cpu.h"

namespace frontgi {

template <class T>
SearchReport select_knn(const Cpu& cpu, const Search<T>& job, Neighbours<Real<T>> out);

// Numbers the queries whose row is full, and gives the others -1.
void slot_full_rows(const Cpu& cpu, const NeighbourTable& table, int64_t queries, int32_t* slots);

// Lists each query's neighbours from the last table that has a row for it.
void list_edges(const Cpu& cpu, std::span<const NeighbourTable> tables, int64_t queries,
                int64_t* neighbour, int64_t* query);

// `index` as a CSR's col. Padding becomes `sources`, a node past the last.
void neighbour_col(const Cpu& cpu, Matrix<const int64_t> index, int64_t sources, int32_t* col);

template <class T>
void gravnet_reduce(const Cpu& cpu, const GravNetReduction<T>& job);

}  // namespace frontgi
