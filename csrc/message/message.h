// Each needs validate_slots to have been called.
#pragma once

#include "programs/message_jobs.h"
#include "runtime/cpu.h"

namespace frontgi {

template <class T>
void message_sum(const Cpu& cpu, const Messages<T>& job, Matrix<T> out);

template <class T>
void message_statistics(const Cpu& cpu, const Messages<T>& job, Sink<Real<T>> out);

template <class T>
void message_gradients(const Cpu& cpu, const MessageGradients<T>& job, Matrix<T> of_x);

}  // namespace frontgi
