// Attention that stores no weights: forward is one walk, and backward computes each score again.
#pragma once

#include "cuda/runtime/gpu.h"
#include "programs/attention_jobs.h"

namespace frontgi::gpu {

// As frontgi_torch/functional/attention.py describes them. In the first two, the values are the
// keys.
enum class Scoring { kAdditive, kGated, kDot };

// A head's channels are packets of this many, and a warp must have a lane for each.
inline constexpr int kHeadPacket = 4, kMostChannels = 32 * kHeadPacket;

// What is known of the softmax of one target and head.
struct alignas(16) Normaliser {
  float term;           // the target's part of an additive score
  float most, inverse;  // the largest score, and one over the sum of the exponentials below it
  float mean;           // backward's: of the weights' gradients, under the weights
};

// What does not depend on the type of the features. Matrices by head have a column for each.
struct Heads : Slots {
  Scoring scoring;
  int32_t heads, channels;
  float slope, scale;
  const bool* kept = nullptr;  // by slot and head: dropout's mask, if there is one
  float kept_scale = 1;
  Matrix<const float> source_terms = {}, target_terms = {};  // additive; the second may be absent
  const float* vector = nullptr;                             // gated
  Normaliser* normalisers = nullptr;
};

template <class T>
struct Attention : Heads {
  Matrix<const T> query, key, value;
};

template <class T>
struct AttentionGradients {
  Matrix<T> query, key, value;               // whichever the scoring has
  Matrix<float> products;                    // gated: by source, what sums to the vector's gradient
  Matrix<float> source_terms, target_terms;  // additive
};

// terms[row, head] = the dot product of that head's parts of x[row] and `vector`. Two at once, of
// which the second may be absent.
template <class T>
struct NodeTerms {
  Matrix<T> x;
  int32_t heads;
  const float* vectors[2];
  Matrix<float> terms[2];
};

template <class T>
void attend(const Gpu& gpu, const Attention<T>& job, const float* bias, Matrix<T> out);

// `transpose` has the positions. It writes the normalisers' means.
template <class T>
void attend_backward(const Gpu& gpu, const Attention<T>& job, const Slots& transpose,
                     Matrix<const T> grad, const AttentionGradients<T>& of);

template <class T>
void find_node_terms(const Gpu& gpu, const NodeTerms<const T>& job);

// The terms are gradients here, and x gets theirs: added to it, or in its place.
template <class T>
void pull_back_node_terms(const Gpu& gpu, const NodeTerms<T>& job, bool adds);

}  // namespace frontgi::gpu
