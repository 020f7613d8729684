// The cost model, for `explain` and `calibrate`. A machine travels as the fields of Machine, and
// counts and prices as float64 vectors.
#pragma once

#include <bit>

#include "graph/gcn_norm.h"
#include "graph/validate.h"
#include "ops/bfs.h"
#include "ops/on_cpu.h"
#include "traverse/pagerank.h"
#include "update/tile_product.h"

namespace frontgi::ops {

using Integers = std::vector<int64_t>;

inline Terms read_prices(const Tensor& tensor) {
  TermArray values;
  std::copy_n(pointer<double>(double_vector("prices", tensor, values.size())), values.size(),
              values.begin());
  for (const double value : values)
    require_value(value >= 0 && value < 1e12, "prices holds ", value, ", which is not a time");
  return std::bit_cast<Terms>(values);
}

inline Machine read_machine(const Integers& fields) {
  require_value(fields.size() == 5, "machine must have 5 fields, but it has ", fields.size());
  constexpr int64_t kMostThreads = 1 << 20;
  require_value(1 <= fields[0] && fields[0] <= fields[1] && fields[1] <= kMostThreads,
                "machine needs at least one domain, and one core in each");
  require_value(fields[2] >= 1024 && fields[3] >= 1024, "machine needs caches of at least 1 KiB");
  require_value(8 <= fields[4] && fields[4] <= 256, "machine needs vectors of 8 to 256 bytes");
  return {static_cast<int>(fields[0]), static_cast<int>(fields[1]), fields[2], fields[3],
          fields[4]};
}

inline Integers this_machine_op() {
  const Cpu cpu = calling_thread();
  const Machine machine = cpu.machine(cpu.instruction_set().vector_bytes);
  return {machine.domains, machine.threads, machine.domain_cache_bytes, machine.core_cache_bytes,
          machine.vector_bytes};
}

inline std::vector<std::string> cost_terms_op() {
#define FRONTGI_LABEL(name, heading, price) #name ":" #heading,
  return {FRONTGI_COST_TERMS(FRONTGI_LABEL)};
#undef FRONTGI_LABEL
}

inline std::vector<double> listed(const Terms& terms) {
  const auto values = std::bit_cast<TermArray>(terms);
  return {values.begin(), values.end()};
}

inline std::vector<double> prices_op() {
  return listed(prices());
}

inline void set_prices_op(Tensor prices) {
  set_prices(read_prices(prices));
}

// Appends whether it slices, its slice width, threads and scratch bytes, and then its counts.
inline void append_plan(std::vector<double>& table, const Plan& plan, double scratch) {
  table.insert(table.end(), {1.0 * (plan.strategy == Strategy::kFeatures), 1.0 * plan.slice_width,
                             1.0 * plan.threads, scratch});
  std::ranges::copy(listed(plan.work), std::back_inserter(table));
}

inline constexpr char kPlanLayerSchema[] =
    "_plan_layer(Tensor x, Tensor? rowptr, Tensor? col, bool scaled, int outputs, int weights, int "
    "products, "
    "int[] machine, Tensor prices) -> float[]";

// The plan that would run, then every candidate. Only the shape and dtype of x are read.
inline std::vector<double> plan_layer_op(Tensor x, OptionalTensor rowptr, OptionalTensor col,
                                         bool scaled, int64_t outputs, int64_t weights,
                                         int64_t products, Integers machine_fields,
                                         Tensor price_list) {
  require_matrix("x", x, kAny, kAny);
  require(is_float(x.scalar_type()), "x must be floating point, but it is ", x.scalar_type());
  require_value(rowptr.has_value() == col.has_value(), "rowptr and col must be given together");
  constexpr int64_t kMostWeights = int64_t{1} << 38;
  for (const int64_t count : {x.size(1), outputs, products})
    require_value(0 <= count && count <= 1 << 24, "a width of ", count, " cannot be planned");
  require_value(0 <= weights && weights <= kMostWeights, weights, " weights cannot be planned");
  const Machine machine = read_machine(machine_fields);
  const Terms prices = read_prices(price_list);

  const auto arguments = rowptr ? std::optional(cpu_graph(*rowptr, *col)) : std::nullopt;
  const Csr graph = arguments ? arguments->view(x.size(0)) : Csr{{}, {}, x.size(0), x.size(0), 0};
  if (arguments) validate(calling_thread(), graph);
  Workload job{graph,   x.size(1), static_cast<int64_t>(x.element_size()), scaled, outputs,
               weights, products};
  dispatch_float(x.scalar_type(), [&]<class T>() {
    job.inputs_per_word = GemmKernels<T>::of(calling_thread()).inputs_per_word;
  });
  std::vector<Plan> plans = all_plans(job, machine, prices);
  const Plan chosen = choose_plan(job, machine, prices, calling_thread().switches);
  plans.insert(plans.begin(), priced(chosen, job, machine, prices, sample_reuse(job, machine)));

  std::vector<double> table;
  for (const Plan& plan : plans)
    append_plan(table, plan, scratch_bytes(job, plan, std::min(machine.domains, plan.threads)));
  return table;
}

inline constexpr char kPlanGcnNormSchema[] =
    "_plan_gcn_norm(int nodes, int edges, int[] machine, Tensor prices) -> float[]";

inline std::vector<double> plan_gcn_norm_op(int64_t nodes, int64_t edges, Integers machine,
                                            Tensor prices) {
  require_value(nodes >= 0 && edges >= 0, "nodes and edges must not be negative");
  std::vector<double> table;
  append_plan(table,
              plan_gcn_norm(nodes, edges, read_machine(machine).threads, read_prices(prices)), 0);
  return table;
}

// A plan, then the levels, then those that went bottom-up.
inline constexpr char kPlanBfsSchema[] =
    "_plan_bfs(" FRONTGI_BFS_SCHEMA ", int[] machine, Tensor prices) -> float[]";

inline std::vector<double> plan_bfs_op(Tensor rowptr, Tensor col, OptionalTensor t_rowptr,
                                       OptionalTensor t_col, Tensor source,
                                       std::optional<int64_t> max_depth, Integers machine,
                                       Tensor prices) {
  const BreadthFirstReport report =
      BfsArguments{{rowptr, col}, t_rowptr, t_col, source, max_depth}
          .run(calling_thread(), read_machine(machine).threads, read_prices(prices))
          .second;
  std::vector<double> table;
  append_plan(table, {Strategy::kNodes, 1, report.threads, report.work}, report.scratch_bytes);
  table.insert(table.end(), {1.0 * report.levels, 1.0 * report.bottom_up_levels});
  return table;
}

inline constexpr char kPlanPageRankSchema[] =
    "_plan_pagerank(Tensor rowptr, Tensor col, int iterations, int[] machine, Tensor prices) -> "
    "float[]";

inline std::vector<double> plan_pagerank_op(Tensor rowptr, Tensor col, int64_t iterations,
                                            Integers machine, Tensor prices) {
  require_value(iterations >= 0, "iterations must not be negative, but it is ", iterations);
  const CsrArguments arguments = cpu_graph(rowptr, col);
  const Csr graph = arguments.view(arguments.targets());
  validate(calling_thread(), graph);
  const Plan plan = plan_pagerank(graph, iterations, read_machine(machine), read_prices(prices),
                                  Reuse(graph, graph.edges, kRanksPerLineLog2));
  std::vector<double> table;
  append_plan(table, plan, 3.0 * sizeof(double) * graph.targets);
  return table;
}

}  // namespace frontgi::ops
