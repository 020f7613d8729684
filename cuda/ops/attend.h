// The operators of one-pass attention.
#pragma once

#include "cuda/attention/one_pass.h"
#include "cuda/ops/cuda_device.h"
#include "ops/attention.h"

namespace frontgi::ops {

// gpu::Attention<T> as tensors.
struct AttendArguments {
  Tensor key;
  OptionalTensor query, value, vectors;
  SlotArguments graph;
  OptionalTensor kept;
  gpu::Scoring scoring;
  int64_t heads;
  double slope, kept_scale;
  Slots slots = {};
  bool query_is_key = false;  // the targets are then the leading sources

  static gpu::Scoring parse_scoring(const std::string& name) {
    static constexpr const char* kNames[] = {"additive", "gated", "dot"};
    return parse_choice<gpu::Scoring>("scoring", name, kNames);
  }

  // The matrix, copied if its rows are not whole, aligned packets.
  static Tensor in_packets(const Tensor& matrix) {
    const auto address = reinterpret_cast<uintptr_t>(matrix.data_ptr());
    if (address % 16 == 0 && matrix.stride(0) % gpu::kHeadPacket == 0) return matrix;
    Tensor copy = allocate(matrix, matrix.sizes().vec(), matrix.scalar_type());
    return torch::stable::copy_(copy, matrix);
  }

  void check(const CudaDevice& device) {
    query_is_key =
        query && query->data_ptr() == key.data_ptr() && query->sizes().equals(key.sizes());
    key = in_packets(features("key", key));
    require(key.scalar_type() != ScalarType::Double, "key must not be float64");
    slots = graph.checked(device, key, key.size(0));
    require_heads(heads, width());
    require_value(channels() % gpu::kHeadPacket == 0 && channels() <= gpu::kMostChannels,
                  "a head has ", channels(), " channels, which one pass does not take");
    require_value(
        is(gpu::Scoring::kDot) ? query && value : vectors && !value && (query || is_additive()),
        "query, value and vectors do not suit the scoring");
    if (query) {
      query = in_packets(features_like("query", *query, key, kAny, width()));
      require_matrix("query", *query, query_is_key ? std::max(targets(), key.size(0)) : targets(),
                     kAny);
    }
    if (value) value = in_packets(features_like("value", *value, key, key.size(0), width()));
    if (vectors)
      vectors = in_packets(*real_matrix("vectors", vectors, key, 1 + is_additive(), width()));
    if (!kept) return;
    kept = typed_matrix("kept", *kept, key, ScalarType::Bool, slots.count(), heads);
    require(kept->is_contiguous(), "kept must be contiguous");
  }

  bool is(gpu::Scoring kind) const { return scoring == kind; }
  bool is_additive() const { return is(gpu::Scoring::kAdditive); }
  int64_t width() const { return key.size(1); }
  int64_t channels() const { return width() / heads; }
  int64_t targets() const { return slots.graph.targets; }
  Tensor by_head(int64_t rows) const { return allocate(key, {rows, heads}, ScalarType::Float); }

  template <class T>
  gpu::Attention<T> view(const Tensor& normalisers, const Tensor& source_terms) const {
    return {{slots,
             scoring,
             int32_t(heads),
             int32_t(channels()),
             float(slope),
             float(1 / std::sqrt(channels())),
             pointer<const bool>(kept),
             float(kept_scale),
             matrix<const float>(source_terms),
             {},
             pointer<const float>(vectors),
             pointer<gpu::Normaliser>(normalisers)},
            matrix<const T>(query),
            matrix<const T>(key),
            matrix<const T>(value)};
  }

  // Calls visit(is_query, vectors and terms) for each distinct tensor that an additive score reads.
  template <class T, class Visit>
  void each_side(Matrix<float> source_terms, Matrix<float> target_terms, const Visit& visit) const {
    const Matrix<const float> both = matrix<const float>(vectors);
    const Matrix<float> beside = query_is_key ? target_terms : Matrix<float>{};
    visit(false, gpu::NodeTerms<T>{{}, int32_t(heads), {both[0], both[1]}, {source_terms, beside}});
    if (query && !query_is_key)
      visit(true, gpu::NodeTerms<T>{{}, int32_t(heads), {both[1]}, {target_terms}});
  }
};

template <class Visit>
void dispatch_attended(ScalarType type, const Visit& visit) {
  dispatch_float(type, [&]<class T>() {
    if constexpr (!std::is_same_v<T, double>) visit.template operator()<T>();
  });
}

inline std::tuple<Tensor, Tensor, Tensor> attend_op(Tensor key, OptionalTensor query,
                                                    OptionalTensor value, OptionalTensor vectors,
                                                    Tensor rowptr, Tensor col, OptionalTensor kept,
                                                    Text scoring, int64_t heads, bool loops,
                                                    double slope, double kept_scale,
                                                    OptionalTensor bias) {
  const CudaDevice device(key);
  AttendArguments call{key,
                       query,
                       value,
                       vectors,
                       {{rowptr, col}, loops},
                       kept,
                       AttendArguments::parse_scoring(scoring),
                       heads,
                       slope,
                       kept_scale};
  call.check(device);
  bias = factors("bias", bias, key, call.width(), key.scalar_type());
  if (bias) bias = call.in_packets(torch::stable::unsqueeze(*bias, 0));
  const bool adds = call.is_additive();
  const Tensor out = allocate(key, {call.targets(), call.width()}, key.scalar_type()),
               normalisers = allocate(key, {call.targets(), 4 * heads}, ScalarType::Float),
               source_terms = call.by_head(adds ? key.size(0) : 0);
  const OptionalTensor target_terms =
      adds && query ? call.by_head(call.targets()) : OptionalTensor();
  dispatch_attended(key.scalar_type(), [&]<class T>() {
    gpu::Attention<T> job = call.view<T>(normalisers, source_terms);
    job.target_terms = matrix<const float>(target_terms);
    if (adds) {
      call.each_side<const T>(matrix<float>(source_terms), matrix<float>(target_terms),
                              [&](bool is_query, auto terms) {
                                terms.x = is_query ? job.query : job.key;
                                find_node_terms(device, terms);
                              });
    }
    attend(device, job, pointer<const float>(bias), matrix<T>(out));
  });
  return {out, normalisers, source_terms};
}

inline std::vector<Tensor> attend_backward_op(Tensor grad, Tensor key, OptionalTensor query,
                                              OptionalTensor value, OptionalTensor vectors,
                                              Tensor rowptr, Tensor col, OptionalTensor kept,
                                              Text scoring, int64_t heads, bool loops, double slope,
                                              double kept_scale, Tensor normalisers,
                                              Tensor source_terms, Tensor t_rowptr, Tensor t_col,
                                              Tensor t_position) {
  const CudaDevice device(grad);
  AttendArguments call{key,
                       query,
                       value,
                       vectors,
                       {{rowptr, col}, loops},
                       kept,
                       AttendArguments::parse_scoring(scoring),
                       heads,
                       slope,
                       kept_scale};
  call.check(device);
  const int64_t targets = call.targets(), sources = key.size(0), width = call.width();
  const ScalarType type = key.scalar_type();
  const bool adds = call.is_additive();
  grad = call.in_packets(features_like("grad", grad, key, targets, width));
  source_terms =
      typed_matrix("source_terms", source_terms, key, ScalarType::Float, adds ? sources : 0, heads);
  // A copy, since the means are written beside them.
  normalisers = torch::stable::clone(
      typed_matrix("normalisers", normalisers, key, ScalarType::Float, targets, 4 * heads));
  SlotArguments back{{t_rowptr, t_col}, loops, t_position};
  const Slots transpose = back.checked(device, key, targets);
  require(transpose.graph.targets == sources && transpose.graph.edges == call.slots.graph.edges,
          "t_rowptr and t_col must be the graph's transpose");

  const bool has_own_query = query && !(adds && call.query_is_key);
  std::vector<Tensor> found{allocate(key, {sources, width}, type),
                            allocate(key, {has_own_query ? targets : 0, width}, type)};
  if (adds) {
    found.insert(found.end(), {call.by_head(sources), call.by_head(targets)});
  } else {
    found.push_back(allocate(key, {sources, width}, value ? type : ScalarType::Float));
  }
  dispatch_attended(type, [&]<class T>() {
    gpu::AttentionGradients<T> of = {};
    of.key = matrix<T>(found[0]), of.query = matrix<T>(found[1]);
    if (adds) of.source_terms = matrix<float>(found[2]), of.target_terms = matrix<float>(found[3]);
    if (value) of.value = matrix<T>(found[2]);
    if (!adds && !value) of.products = matrix<float>(found[2]);
    attend_backward(device, call.view<T>(normalisers, source_terms), transpose,
                    matrix<const T>(grad), of);
    if (!adds) return;
    call.each_side<T>(of.source_terms, of.target_terms, [&](bool is_query, auto terms) {
      terms.x = is_query ? of.query : of.key;
      pull_back_node_terms(device, terms, !is_query);
    });
  });
  return found;
}

}  // namespace frontgi::ops
