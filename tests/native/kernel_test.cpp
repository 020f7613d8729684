// The CPU kernels without torch, against plain loops in double, on every table that this CPU runs.
// It cross-compiles. Link it with -Wl,--wrap=aligned_alloc.

#include <atomic>
#include <bit>
#include <cmath>
#include <functional>
#include <numeric>
#include <random>

#include "check.h"
#include "graph/gcn_norm.h"
#include "programs/aggregation_jobs.h"
#include "programs/dense_jobs.h"
#include "programs/graph_jobs.h"
#include "programs/knn_jobs.h"
#include "runtime/cpu.h"
#include "traverse/bfs.h"
#include "traverse/pagerank.h"
#include "walk/hubs.h"

// Once this falls to zero, one allocation fails.
static std::atomic<int64_t> allocations_left = INT64_MAX;

extern "C" void* __real_aligned_alloc(size_t, size_t);
extern "C" void* __wrap_aligned_alloc(size_t alignment, size_t bytes) {
  return allocations_left-- == 0 ? nullptr : __real_aligned_alloc(alignment, bytes);
}

[[gnu::noinline]] void* operator new(size_t bytes) {
  if (allocations_left-- == 0) throw std::bad_alloc();
  return std::malloc(bytes + 1);
}
[[gnu::noinline]] void operator delete(void* data) noexcept {
  std::free(data);
}
[[gnu::noinline]] void operator delete(void* data, size_t) noexcept {
  std::free(data);
}

namespace frontgi {
namespace {

std::mt19937 generator;

// Eighths up to 2 are exact in every type.
double random_value() {
  return (static_cast<int>(generator() % 33) - 16) / 8.0;
}

template <class T>
double value_of(T stored) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    return std::bit_cast<float>(static_cast<uint32_t>(stored) << 16);
  } else if constexpr (std::is_same_v<T, Half>) {
    const int bits = static_cast<int>(stored), exponent = bits >> 10 & 31;
    return std::ldexp(bits % 1024 + (exponent ? 1024 : 0), std::max(exponent, 1) - 25) *
           (bits >> 15 ? -1 : 1);
  } else {
    return stored;
  }
}

template <class T>
T stored_as(double value) {
  const auto bits = std::bit_cast<uint32_t>(static_cast<float>(value));
  if constexpr (std::is_same_v<T, BFloat16>) return T(bits >> 16);
  if constexpr (std::is_same_v<T, Half>)
    return T(value ? (bits >> 16 & 0x8000) | (((bits & 0x7fffffff) >> 13) - (112 << 10)) : 0);
  return T(value);
}

template <class T>
struct Table {
  int64_t rows, width;
  std::vector<T> values = std::vector<T>(rows * width);

  Table(int64_t rows, int64_t width) : rows(rows), width(width) {
    for (T& value : values) value = stored_as<T>(random_value());
  }
  Matrix<T> view() { return {values.data(), rows, width, width}; }
  Matrix<const T> in() const { return {values.data(), rows, width, width}; }
  Weight<T> weight() const { return {values.data(), rows, width, width, 1}; }
  double operator()(int64_t row, int64_t column) const { return value_of(in()[row][column]); }
};

using Expected = std::function<double(int64_t row, int64_t column)>;

template <class T>
void check_near(const Table<T>& actual, const Expected& expected) {
  double error = 0, largest = 1;
  for (int64_t row = 0; row < actual.rows; ++row) {
    for (int64_t column = 0; column < actual.width; ++column) {
      CHECK(std::isfinite(actual(row, column)));
      error = std::max(error, std::abs(actual(row, column) - expected(row, column)));
      largest = std::max(largest, std::abs(expected(row, column)));
    }
  }
  CHECK(error <= largest * (sizeof(T) == 2 ? 2e-2 : sizeof(T) == 4 ? 1e-5 : 1e-13));
}

// Every third edge ends at node 1, and none at the last node.
struct RandomGraph {
  int64_t nodes, edges;
  std::vector<int32_t> source, target, rowptr, col;

  RandomGraph(const Cpu& cpu, int64_t nodes, int64_t edges)
      : nodes(nodes), edges(edges), source(edges), target(edges), rowptr(nodes + 1), col(edges) {
    for (int64_t edge = 0; edge < edges; ++edge) {
      source[edge] = generator() % nodes;
      target[edge] = edge % 3 ? generator() % (nodes - 1) : 1;
    }
    convert(cpu);
  }
  void convert(const Cpu& cpu) {
    build_csr(cpu, {{source.data()}, {target.data()}, nodes, nodes, edges},
              {rowptr.data(), col.data(), nullptr});
  }
  Csr csr() const { return {{rowptr.data()}, {col.data()}, nodes, nodes, edges}; }
};

template <class Visit>
void on_every_table(const Visit& visit) {
  for (const InstructionSet& set : supported_instruction_sets()) {
    std::fprintf(stderr, "%s ", set.name);
    Cpu cpu{3};
    cpu.switches.isa = set.name;
    visit(cpu);
  }
}

template <class T>
void check_layer(const Cpu& cpu, const RandomGraph& graph, int64_t width, Reduce reduce) {
  const int64_t nodes = graph.nodes, hidden = width % 7 + 14, outputs = 70 - width % 60;
  const Table<T> x(nodes, width), weight(hidden, width), root(hidden, width), last(outputs, hidden);
  const Table<Real<T>> scale(nodes, 1), bias(hidden, 1);

  Table<double> reduced(nodes, width), middle(nodes, hidden);
  std::vector<int> degree(nodes);
  std::ranges::fill(reduced.values, 0);
  for (int64_t edge = 0; edge < graph.edges; ++edge) {
    const int32_t from = graph.source[edge], to = graph.target[edge];
    const int count = ++degree[to];
    for (int64_t column = 0; column < width; ++column) {
      double& value = reduced.view()[to][column];
      const double message = scale(from, 0) * x(from, column);
      value = reduce == Reduce::kMean ? value + (message - value) / count
              : count == 1            ? message
                                      : std::max(value, message);
    }
  }
  const Aggregation<T> job{
      .graph = graph.csr(), .x = x.in(), .reduce = reduce, .source_scale = scale.values.data()};
  Table<T> gathered(nodes, width), out(nodes, outputs), gradient(outputs, width);
  aggregate(cpu, job, Sink<T>{gathered.view()});
  check_near(gathered, reduced);

  for (int64_t row = 0; row < nodes; ++row) {
    for (int64_t unit = 0; unit < hidden; ++unit) {
      double sum = bias(unit, 0);
      for (int64_t k = 0; k < width; ++k)
        sum += reduced(row, k) * weight(unit, k) + x(row, k) * root(unit, k);
      middle.view()[row][unit] = std::max(sum, 0.0);
    }
  }
  const Dense<T> first{weight.weight(), x.in(), root.weight(), bias.values.data(), true};
  aggregate_update(cpu, job, Update<T>{first, {last.weight()}, true}, out.view());
  check_near(out, [&](int64_t row, int64_t column) {
    double sum = 0;
    for (int64_t k = 0; k < hidden; ++k) sum += middle(row, k) * last(column, k);
    return sum;
  });

  const Table<T> outer(nodes, outputs);
  weight_gradient(cpu, outer.in(), x.in(), gradient.view());
  check_near(gradient, [&](int64_t row, int64_t column) {
    double sum = 0;
    for (int64_t node = 0; node < nodes; ++node) sum += outer(node, row) * x(node, column);
    return sum;
  });
}

void layers() {
  on_every_table([](Cpu cpu) {
    for (const int64_t width : {1, 3, 6, 13, 32, 75, 141, 290}) {
      const RandomGraph graph(cpu, 53, width == 13 ? 3 * kHubEdges + 9 : 300);
      cpu.switches.strategy = width % 2 ? Strategy::kFeatures : Strategy::kNodes;
      for (const Reduce reduce : {Reduce::kMean, Reduce::kMax}) {
#define FRONTGI_CHECK_LAYER(T) check_layer<T>(cpu, graph, width, reduce);
        FRONTGI_FOR_EACH_FLOAT(FRONTGI_CHECK_LAYER)
      }
    }
  });
}

template <class T>
std::vector<int64_t> search(const Cpu& cpu, const Table<T>& x, int64_t k, Method method) {
  std::vector<int64_t> index(x.rows * k);
  const PointSet<T> points{x.in(), {}, 0, {}, nullptr};
  select_knn(cpu, Search<T>{points, points, Self::kFirst, k, INFINITY, false, method},
             Neighbours<Real<T>>{index.data(), k});
  return index;
}

// These distances are exact, and many are equal.
template <class T>
void check_search(const Cpu& cpu, int64_t dimensions, int64_t k) {
  const Table<T> x(400, dimensions);
  std::vector<int64_t> expected;
  for (int64_t query = 0; query < x.rows; ++query) {
    std::vector<std::pair<double, int64_t>> order;
    for (int64_t point = 0; point < x.rows; ++point) {
      double distance = point == query ? -1 : 0;
      for (int64_t axis = 0; axis < dimensions; ++axis)
        distance += (x(query, axis) - x(point, axis)) * (x(query, axis) - x(point, axis));
      order.emplace_back(distance, point);
    }
    std::partial_sort(order.begin(), order.begin() + k, order.end());
    for (int64_t column = 0; column < k; ++column) expected.push_back(order[column].second);
  }
  for (const Method method : {Method::kAuto, Method::kPca, Method::kAxes, Method::kBrute})
    CHECK(search(cpu, x, k, method) == expected);
}

void searches() {
  on_every_table([](const Cpu& cpu) {
    check_search<float>(cpu, 2, 9);
    check_search<float>(cpu, 21, 40);
    check_search<double>(cpu, 5, 17);
    check_search<Half>(cpu, 3, 1);
  });
}

struct Walks {
  const RandomGraph& graph;
  std::vector<int32_t> t_rowptr = graph.rowptr, t_col = graph.col;
  std::vector<int64_t> hops = std::vector<int64_t>(graph.nodes);
  std::vector<double> rank = std::vector<double>(graph.nodes);

  void run(const Cpu& cpu) {
    transpose_csr(cpu, graph.csr(), {t_rowptr.data(), t_col.data(), nullptr});
    const Csr successors{{t_rowptr.data()}, {t_col.data()}, graph.nodes, graph.nodes, graph.edges};
    bfs(cpu, {successors, graph.csr(), {graph.source.data()}, 1, INT64_MAX, hops.data()}, 3,
        prices());
    const double even = 1.0 / graph.nodes;
    const Matrix<const double> uniform{&even, graph.nodes, 1, 0};
    pagerank(cpu, {graph.csr(), nullptr, uniform, uniform, 0.85, 1e-9, 200, rank.data()});
  }
};

void traversals() {
  const Cpu cpu{3};
  const RandomGraph graph(cpu, 20000, 100000);
  Walks walks{graph};
  walks.run(cpu);
  std::vector<int64_t> hops(graph.nodes, -1);
  hops[graph.source[0]] = 0;
  for (int depth = 0; depth < 40; ++depth) {
    for (int64_t edge = 0; edge < graph.edges; ++edge) {
      if (hops[graph.source[edge]] == depth && hops[graph.target[edge]] < 0)
        hops[graph.target[edge]] = depth + 1;
    }
  }
  CHECK(walks.hops == hops);
  CHECK(std::abs(std::reduce(walks.rank.begin(), walks.rank.end()) - 1) < 1e-9);
  CHECK(std::ranges::max_element(walks.rank) == walks.rank.begin() + 1);
}

// Fails each allocation of a call in turn. One that left an OpenMP region would end the program.
void any_allocation_may_fail() {
  Cpu cpu{3};
  cpu.switches.domains = {{allowed_cpus().front()}, {allowed_cpus().back()}};
  RandomGraph graph(cpu, 20000, 60000);
  Walks walks{graph};
  Table<float> x(graph.nodes, 40), weight(40, 40), out(graph.nodes, 40), factors(2, graph.edges);
  const Table<float> points(3000, 3), wide_points(1500, 24);
  Aggregation<float> job{.graph = graph.csr(), .x = x.in(), .reduce = Reduce::kMax};
  float* const scale = factors.view()[0];

  const std::function<void()> calls[] = {
      [&] { graph.convert(cpu); },
      [&] {
        gcn_norm<float>(cpu, {graph.csr(), nullptr, Loops::kKeep, 1, scale, factors.view()[1]});
      },
      [&] { aggregate(cpu, job, Sink<float>{out.view()}); },
      [&] { aggregate_update(cpu, job, Update<float>{{weight.weight()}}, out.view()); },
      [&] { update(cpu, x.in(), Dense<float>{weight.weight()}, out.view()); },
      [&] { weight_gradient(cpu, x.in(), x.in(), weight.view()); },
      [&] { edge_dot<float>(cpu, {graph.csr(), x.in(), x.in(), {}, false, scale}); },
      [&] { search(cpu, points, 5, Method::kAuto); },
      [&] { search(cpu, points, 5, Method::kPca); },
      [&] { search(cpu, wide_points, 5, Method::kBrute); },
      [&] { walks.run(cpu); }};
  for (const Strategy strategy : {Strategy::kNodes, Strategy::kFeatures}) {
    cpu.switches.strategy = strategy;
    for (const auto& call : calls) {
      call();  // statics are made once
      int refusals = 0;
      for (int64_t allowed = 0, left = -1; left < 0; ++allowed) {
        allocations_left = allowed;
        try {
          call();
        } catch (const std::exception&) {
          ++refusals;
        }
        left = allocations_left.exchange(INT64_MAX);
      }
      CHECK(refusals > 0);
    }
  }
}

}  // namespace
}  // namespace frontgi

int main(int, char** arguments) {
  using namespace frontgi;
  return run_case(arguments,
                  {CASE(layers), CASE(searches), CASE(traversals), CASE(any_allocation_may_fail)});
}
