#include "runtime/planner.h"

#include <algorithm>

#include "runtime/memory.h"

namespace frontgi {
namespace {

// A real cache begins to miss well before it is full, and the TLB reaches no further than this.
constexpr double kNearShare = 0.125;

// glibc maps anything larger afresh, and recycles the rest.
constexpr double kFreshBytes = 32 << 20;
// With more cores than this on one domain's link to memory, each waits its turn.
constexpr double kCoresPerLink = 4;

int64_t real_bytes(const Workload& job) {
  return std::max<int64_t>(job.element_bytes, sizeof(float));
}

double lines(double bytes) {
  return bytes / kCacheLine;
}

double new_lines(double bytes) {
  return bytes > kFreshBytes ? lines(bytes) : 0;
}

int64_t join_bytes(const Workload& job) {
  const bool needed = job.weights > 0 && !joins_in_place(job);
  return needed * job.graph.targets * job.width * real_bytes(job);
}

// What every plan does: read the input, multiply, and write the output.
Terms dense_work(const Workload& job, const Machine& machine) {
  const double rows = job.graph.targets, lanes = machine.vector_bytes / real_bytes(job);
  const double out_bytes = rows * job.outputs * job.element_bytes;
  const double bytes = out_bytes + 1.0 * job.graph.sources * job.width * job.element_bytes;
  // Outputs come in whole vectors.
  const double padding = round_up(job.outputs, lanes) / std::max(1.0 * job.outputs, 1.0);
  const double cached = kCacheShare * machine.domain_cache_bytes * machine.domains;
  return {.shared_line = lines(std::min(bytes, cached)),
          .streamed_line = lines(std::max(bytes - cached, 0.0)),
          .stored_line = job.weights ? 0 : lines(out_bytes),
          .new_line = new_lines(out_bytes),
          .multiply_add = rows * job.weights * padding / (lanes * job.inputs_per_word),
          .product_vector = rows * job.products * padding / lanes,
          .weight = 1.0 * job.weights * machine.domains};
}

Terms gather_work(const Workload& job, const Plan& plan, const Machine& machine,
                  const Reuse& reuse) {
  const Csr& graph = job.graph;
  const double slices = ceil_div(job.width, plan.slice_width);
  const int64_t vectors = ceil_div(plan.slice_width * real_bytes(job), machine.vector_bytes);
  const int64_t piece_bytes = plan.slice_width * job.element_bytes;
  const double piece_lines = std::max(lines(piece_bytes), 1.0);
  // Each source's first reading is part of the dense work.
  const auto again = [&](double misses) { return std::max(misses - slices * graph.sources, 0.0); };
  const auto past = [&](double cache_bytes) {
    return again(slices * reuse.misses(graph.edges, cache_bytes / piece_bytes));
  };
  const double past_domain = again(domain_misses(job, plan, machine, reuse));
  const double blocks = slices * ceil_div(vectors, sum_vectors(machine.vector_bytes));
  // A slice of full precision is scaled as it is copied.
  const bool scales_edges =
      job.scaled && (plan.strategy == Strategy::kNodes || job.element_bytes < real_bytes(job));

  Terms work{.index = 1.0 * graph.edges + graph.targets,
             .node = blocks * graph.targets,
             .node_vector = slices * graph.targets * vectors,
             .edge = blocks * graph.edges,
             .scaled_edge = scales_edges * blocks * graph.edges,
             .edge_vector = slices * graph.edges * vectors,
             .shared_line = past(kCacheShare * machine.core_cache_bytes) * piece_lines,
             .distant_line = past(kNearShare * machine.domain_cache_bytes) * piece_lines,
             .memory_line = past_domain * piece_lines,
             .memory_row = past_domain};
  if (plan.strategy == Strategy::kFeatures) {
    const double joined = job.weights ? 1.0 * graph.targets * job.width * real_bytes(job) : 0;
    work.streamed_line = lines(slices * graph.edges * sizeof(int32_t));
    work.stored_line = lines(joined);
    work.sliced_row = slices * (graph.sources + graph.targets) * (1 + piece_lines / 4);
    work.new_line = new_lines(scratch_bytes(job, plan, machine.domains));
  }
  return work;
}

std::vector<Plan> candidates(const Workload& job, const Machine& machine) {
  std::vector<Plan> plans{{Strategy::kNodes, job.width, machine.threads}};
  if (machine.threads > 1) plans.push_back({Strategy::kNodes, job.width, 1});
  if (!job.graph.rowptr) return plans;
  const int64_t row_lines = ceil_div(job.width * job.element_bytes, kCacheLine);
  for (int64_t most = 1; most <= std::min<int64_t>(row_lines, 16); most *= 2) {
    // Equal slices, in whole rounds of the domains.
    const int64_t slices = round_up(ceil_div(row_lines, most), machine.domains);
    const int64_t width =
        std::min(ceil_div(row_lines, slices) * kCacheLine / job.element_bytes, job.width);
    if (most == 1 || width != plans.back().slice_width)
      plans.push_back({Strategy::kFeatures, width, machine.threads});
  }
  return plans;
}

}  // namespace

Plan priced(Plan plan, const Workload& job, Machine machine, const Terms& prices,
            const Reuse& reuse) {
  machine.domains = std::min(machine.domains, plan.threads);
  Terms work = dense_work(job, machine);
  int phases = job.weights ? 2 : 1;
  if (job.graph.rowptr && job.width > 0) {
    work += gather_work(job, plan, machine, reuse);
    if (plan.strategy == Strategy::kFeatures)
      phases += 3 * ceil_div(ceil_div(job.width, plan.slice_width), machine.domains);
  }
  const double queueing = std::max(plan.threads / (kCoresPerLink * machine.domains), 1.0);
  for (double* traffic :
       {&work.memory_line, &work.streamed_line, &work.stored_line, &work.new_line})
    *traffic *= queueing;

  // Blocks of rows are cut to equal cost and hubs into chunks, so no partition is far from even.
  plan.work = shared_among(work, plan.threads, task_count(plan.threads), 2 + 2 * phases);
  plan.work.call = 1;
  plan.nanoseconds = nanoseconds(plan.work, prices);
  return plan;
}

Reuse sample_reuse(const Workload& job, const Machine& machine) {
  // One thread samples, for about a hundredth of the time that the team will spend gathering.
  const int64_t gathered = job.graph.edges * ceil_div(job.width * job.element_bytes, kCacheLine);
  return Reuse(job.graph, std::max<int64_t>(gathered / (512 * machine.threads), 1024));
}

double domain_misses(const Workload& job, const Plan& plan, const Machine& machine,
                     const Reuse& reuse) {
  // A domain walks all the edges for each of its slices, or a part of them if slices are few.
  const double slices = ceil_div(job.width, plan.slice_width);
  const double walks = std::max<double>(slices, machine.domains);
  const double cache_bytes = kCacheShare * machine.domain_cache_bytes;
  const double capacity = cache_bytes / (plan.slice_width * job.element_bytes);
  // Copying a slice reads each row, and leaves behind only as many as fit.
  const bool copies_twice = plan.strategy == Strategy::kFeatures && job.graph.sources > capacity;
  return walks * reuse.misses(job.graph.edges * slices / walks, capacity) +
         copies_twice * slices * (job.graph.sources - capacity);
}

int64_t scratch_bytes(const Workload& job, const Plan& plan, int domains) {
  const int64_t packed = domains * job.weights * real_bytes(job);
  if (plan.strategy == Strategy::kNodes) return packed;
  const int64_t held = std::min<int64_t>(domains, ceil_div(job.width, plan.slice_width));
  return packed + held * job.graph.sources * plan.slice_width * job.element_bytes + join_bytes(job);
}

Plan choose_plan(const Workload& job, const Machine& machine, const Terms& prices,
                 const Switches& switches) {
  std::vector<Plan> plans = candidates(job, machine);
  if (switches.strategy && job.graph.rowptr && job.width > 0) {
    std::erase_if(plans, [&](const Plan& plan) {
      return plan.strategy != switches.strategy || plan.threads < machine.threads;
    });
    if (switches.slice_width && switches.strategy == Strategy::kFeatures)
      plans = {{Strategy::kFeatures, std::min(switches.slice_width, job.width), machine.threads}};
  }
  const auto fastest = [&](const Reuse& reuse) {
    for (Plan& plan : plans) plan = priced(plan, job, machine, prices, reuse);
    return std::ranges::min(plans, {}, &Plan::nanoseconds);
  };
  // Slices gain only by saving misses. If they lose on the worst order of edges, no sample is
  // needed.
  const Plan at_worst = fastest(Reuse(job.graph.sources));
  return at_worst.strategy == Strategy::kNodes ? at_worst : fastest(sample_reuse(job, machine));
}

std::vector<Plan> all_plans(const Workload& job, const Machine& machine, const Terms& prices) {
  const Reuse reuse = sample_reuse(job, machine);
  std::vector<Plan> plans = candidates(job, machine);
  for (Plan& plan : plans) plan = priced(plan, job, machine, prices, reuse);
  return plans;
}

Plan plan_team(const Terms& work, int threads, int barriers, const Terms& prices) {
  threads = threads_for(nanoseconds(work, prices), threads, prices);
  const Terms part = shared_among(work, threads, task_count(threads), barriers);
  return {Strategy::kNodes, 1, threads, part, nanoseconds(part, prices)};
}

bool joins_in_place(const Workload& job) {
  return job.element_bytes == real_bytes(job) && job.outputs >= job.width;
}

int64_t tile_rows(int64_t row_bytes, int64_t granule) {
  // Half of the core's cache; the weights stream through the rest. Past 96 rows their cost is
  // already spread thin.
  const int64_t fit = Topology::host().core_cache_bytes / 2 / std::max<int64_t>(row_bytes, 1);
  return std::clamp<int64_t>(fit, 4 * granule, 96) / granule * granule;
}

}  // namespace frontgi
