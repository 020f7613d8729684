#pragma once

#include "programs/attention_jobs.h"
#include "runtime/cpu.h"

namespace frontgi {

// Throws if an index is out of range. The other functions need that to have been done.
void validate_slots(const Cpu& cpu, const Slots& slots);

template <class T>
void edge_scores(const Cpu& cpu, const EdgeScores<T>& job);

template <class T>
void edge_gates(const Cpu& cpu, const EdgeGates<T>& job);

// `scratch` is [targets, 2 * heads].
template <class R>
void edge_softmax(const Cpu& cpu, Softmax<R> job, Matrix<R> scratch, Matrix<R> weights);

// `scratch` is [targets, heads].
template <class R>
void edge_softmax_backward(const Cpu& cpu, Softmax<R> job, Matrix<R> scratch, Matrix<R> of_scores,
                           Matrix<R> of_target_term);

template <class T>
void head_sum(const Cpu& cpu, const HeadSum<T>& job, Matrix<T> out);

template <class T>
void gated_sum(const Cpu& cpu, const GatedSum<T>& job, Matrix<T> out);

}  // namespace frontgi
