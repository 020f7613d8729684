// The groups of arguments that several operators take, checked once for every device.
#pragma once

#include <algorithm>
#include <string>

#include "ops/task_storage.h"
#include "ops/tensors.h"
#include "ops/text.h"
#include "programs/aggregation_jobs.h"
#include "programs/dense_jobs.h"
#include "programs/epilogue_jobs.h"

namespace frontgi::ops {

// Reads a boxed call's arguments in schema order. Each read takes ownership, so an operator reads
// them all before it checks any.
class Stack {
 public:
  explicit Stack(StableIValue* values) : values_(values), next_(values) {}

  template <class T>
  T next() {
    return torch::stable::detail::to<T>(*next_++);
  }

  void set_result(const Tensor& result) { *values_ = torch::stable::detail::from(result); }

 private:
  StableIValue* values_;
  StableIValue* next_;
};

template <class Enum, size_t Count>
Enum parse_choice(const char* argument, const std::string& given,
                  const char* const (&names)[Count]) {
  if (const auto found = std::ranges::find(names, given); found != std::end(names))
    return static_cast<Enum>(found - names);
  std::string choices;
  for (const char* name : names) choices += message(choices.empty() ? "'" : ", '", name, "'");
  throw std::invalid_argument(message(argument, " is '", given, "'; expected one of ", choices));
}

inline Activation parse_activation(const std::string& name) {
  static constexpr const char* kNames[] = {"none", "relu",      "leaky_relu", "elu",
                                           "gelu", "gelu_tanh", "silu"};
  return parse_choice<Activation>("activation", name, kNames);
}

inline bool is_relu(const std::string& activation) {
  require_value(activation == "none" || activation == "relu", "activation is '", activation,
                "'; expected 'none' or 'relu'");
  return activation == "relu";
}

inline Reduce parse_reduce(const std::string& name) {
  if (name == "sum") return Reduce::kSum;
  if (name == "mean") return Reduce::kMean;
  if (name == "max") return Reduce::kMax;
  require_value(name == "min", "reduce is '", name, "'; expected 'sum', 'mean', 'max' or 'min'");
  return Reduce::kMin;
}

inline void require_node_count(const char* name, int64_t count) {
  require_value(count >= 0 && count <= kMaxCount, name, " counts ", count,
                " nodes, but the limit is ", kMaxCount);
}

// A node count travels as a tensor's first dimension, because tracing would freeze an integer.
inline int64_t node_count(const char* name, const Tensor& nodes) {
  require(nodes.dim() >= 1, name, " must have one row per node, but it has no dimensions");
  require_node_count(name, nodes.size(0));
  return nodes.size(0);
}

struct CsrArguments {
  Tensor rowptr, col;

  void check(const Tensor& first) {
    rowptr = id_vector("rowptr", rowptr, first);
    col = id_vector("col", col, first);
    require_value(rowptr.size(0) >= 1,
                  "rowptr is empty, but it needs one entry more than there are targets");
  }

  int64_t targets() const { return rowptr.size(0) - 1; }
  int64_t edges() const { return col.size(0); }
  Csr view(int64_t sources) const {
    return {ids(rowptr), ids(col), targets(), sources, edges(), hints_behind(rowptr, edges())};
  }
};

#define FRONTGI_GRAPH_SCHEMA \
  "Tensor rowptr, Tensor col, Tensor? t_rowptr, Tensor? t_col, Tensor? t_position"

#define FRONTGI_NEIGHBOURHOOD_SCHEMA                                                \
  "Tensor x, " FRONTGI_GRAPH_SCHEMA                                                 \
  ", str reduce, Tensor? edge_weight, Tensor? source_scale, Tensor? target_scale, " \
  "Tensor? loop_weight, Tensor? root, Tensor? root_scale"

// Aggregation<T> as tensors. An absent root is x itself.
struct Neighbourhood {
  Tensor x;
  CsrArguments graph;
  std::string reduce;
  OptionalTensor edge_weight = {}, source_scale = {}, target_scale = {}, loop_weight = {},
                 root = {}, root_scale = {};

  static Neighbourhood read(Stack& stack) {
    const Tensor x = stack.next<Tensor>();
    const CsrArguments graph{stack.next<Tensor>(), stack.next<Tensor>()};
    for (int part = 0; part < 3; ++part)
      stack.next<OptionalTensor>();  // the transpose is for backward
    const auto optional = [&] { return stack.next<OptionalTensor>(); };
    return {x,          graph,      stack.next<Text>(), optional(), optional(),
            optional(), optional(), optional(),         optional()};
  }

  void check(bool root_is_multiplied = false) {
    x = features("x", x);
    graph.check(x);
    const int64_t targets = graph.targets();
    const ScalarType type = x.scalar_type();
    edge_weight = factors("edge_weight", edge_weight, x, graph.edges(), type);
    source_scale = factors("source_scale", source_scale, x, x.size(0), type);
    target_scale = factors("target_scale", target_scale, x, targets, type);
    loop_weight = factors("loop_weight", loop_weight, x, targets, type);
    if (root_scale)
      root_scale =
          factors("root_scale", root_scale, x, root_scale->numel() == 1 ? 1 : targets, type);

    const bool uses_root = root_scale || root_is_multiplied;
    require_value(uses_root || !root, "root is given without a root_scale or root_weight");
    require_value(x.size(0) == targets || !(loop_weight || (uses_root && !root)), "x has ",
                  x.size(0), " rows, but the graph has ", targets,
                  " target nodes and each needs its own row");
    if (uses_root)
      root = root ? features_like("root", *root, x, targets, root_scale ? x.size(1) : kAny) : x;
  }

  template <class T>
  Aggregation<T> view() const {
    using R = const Real<T>;
    return {.graph = graph.view(x.size(0)),
            .x = matrix<const T>(x),
            .reduce = parse_reduce(reduce),
            .edge_weight = pointer<R>(edge_weight),
            .source_scale = pointer<R>(source_scale),
            .target_scale = pointer<R>(target_scale),
            .loop_weight = pointer<R>(loop_weight),
            .root = root_scale ? matrix<const T>(root) : Matrix<const T>{},
            .root_scale = {pointer<R>(root_scale), graph.targets(), 1,
                           root_scale && root_scale->numel() > 1}};
  }
};

// Dense<T> as tensors.
struct DenseArguments {
  Tensor weight;
  OptionalTensor root_weight, bias;
  std::string activation;

  void check(const char* name, const Tensor& first, int64_t inputs, const OptionalTensor& root) {
    require_like(name, weight, first);
    require_matrix(name, weight, kAny, kAny);
    require(weight.size(1) == inputs, name, " has shape ", Shape{weight},
            " and cannot be multiplied with ", inputs, " features per node");
    if (root_weight) {
      require_like("root_weight", *root_weight, first);
      require_matrix("root_weight", *root_weight, outputs(), root->size(1));
    }
    if (bias) require_factors("bias", *bias, first, outputs());
  }

  int64_t outputs() const { return weight.size(0); }

  // This converts the bias, which a library would take in another type.
  template <class T>
  Dense<T> view(const OptionalTensor& root) {
    if (bias) bias = readable(*bias, real_type(weight.scalar_type()));
    const auto strided = [](const Tensor& tensor) {
      return Weight<T>{pointer<const T>(tensor), tensor.size(0), tensor.size(1), tensor.stride(0),
                       tensor.stride(1)};
    };
    return {.weight = strided(weight),
            .root = root_weight ? matrix<const T>(root) : Matrix<const T>{},
            .root_weight = root_weight ? strided(*root_weight) : Weight<T>{},
            .bias = pointer<const Real<T>>(bias),
            .relu = is_relu(activation)};
  }
};

}  // namespace frontgi::ops
