// Takes each level in the way that the cost model prices lowest.

#include "traverse/bfs.h"

#include <stdexcept>

#include "graph/validate.h"
#include "programs/error_text.h"
#include "traverse/frontier.h"

namespace frontgi {
namespace {

// Bottom-up, a node checks predecessors until one is in the frontier, or it has none left.
double expected_checks(double unvisited, double unvisited_edges, double frontier_edges) {
  const double until_found = unvisited * (1 + unvisited_edges / std::max(frontier_edges, 1.0));
  return until_found * unvisited_edges / std::max(until_found + unvisited_edges, 1.0);
}

void validate_starts(const BreadthFirst& job) {
  for (int64_t index = 0; index < job.start_count; ++index) {
    const int64_t node = job.starts.unchecked(index), nodes = job.successors.targets;
    if (node < 0 || node >= nodes) {
      throw std::out_of_range(
          message("source has node ", node, ", but the graph has ", nodes, " nodes"));
    }
  }
}

}  // namespace

BreadthFirstReport bfs(const Cpu& cpu, const BreadthFirst& job, int threads, const Terms& prices) {
  validate_starts(job);
  const int64_t nodes = job.successors.targets;
  BreadthFirstReport report{.work = {.traversal_call = 1}};

  const auto planned = [&](const Terms& work, int phases) {
    return plan_team(work, threads, 2 * phases, prices);
  };
  // A level is too short to be worth pinning for.
  const auto team_for = [&](const Plan& plan) {
    report.threads = std::max(report.threads, plan.threads);
    return cpu.seated(plan.threads > 1 ? cpu.usable_threads() : 1, 0);
  };

  const Plan clearing = planned({.cleared_node = 1.0 * nodes}, 2);
  report.work += clearing.work;
  Team team = team_for(clearing);
  team.share(team.size(), [&](int64_t task) {
    const Range part = Range{0, nodes}.part(task, team.size());
    std::fill(job.hops + part.begin, job.hops + part.end, -1);
  });

  Frontier frontier(job);
  double unvisited_edges = job.successors.edges;
  // Where the frontier's edges all lead to a few nodes, bottom-up reads the rest in vain at every
  // level. An allowance keeps the whole search linear.
  double checks_left = job.predecessors.edges;
  for (; frontier.size() > 0 && frontier.unvisited() > 0 && frontier.depth() < job.max_depth;
       ++report.levels) {
    const double size = frontier.size(), edges = frontier.edges(), unvisited = frontier.unvisited();
    unvisited_edges = std::max(unvisited_edges - edges, 0.0);
    const auto extend = [&] {
      frontier.extend();
      report.work.frontier_node += size;
      report.work.frontier_edge += edges;
    };
    // The other two ways scan every node, and on a chain even pricing them would take too long.
    const double extending = size * prices.frontier_node + edges * prices.frontier_edge;
    if (extending <= nodes * prices.scanned_node + prices.barrier) {
      extend();
      continue;
    }

    const Terms down{.marking_node = size, .marked_edge = edges, .scanned_node = 1.0 * nodes};
    Terms up{.scanned_node = 0.25 * nodes,
             .unvisited_node = unvisited,
             .checked_edge = expected_checks(unvisited, unvisited_edges, edges)};
    const Plan marking = planned(down, 3), pulling = planned(up, 2);
    const bool pulls = checks_left > 0 && pulling.nanoseconds < marking.nanoseconds;
    const Plan& plan = pulls ? pulling : marking;
    if (extending <= plan.nanoseconds) {
      extend();
      continue;
    }
    team = team_for(plan);
    if (pulls) {
      up.checked_edge = frontier.pull(team);
      checks_left -= up.checked_edge;
      ++report.bottom_up_levels;
    } else {
      frontier.mark(team);
    }
    Terms done = pulls ? up : down;
    done.found_node = frontier.size();
    report.work += shared_among(done, plan.threads, task_count(plan.threads), 0);
    report.work.barrier += plan.work.barrier;
  }

  report.scratch_bytes = frontier.bytes();
  if (frontier.met_bad_index()) {
    validate(cpu, job.successors);
    validate(cpu, job.predecessors);
  }
  return report;
}

}  // namespace frontgi
