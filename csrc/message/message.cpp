#include "message/message_kernels.h"
#include "programs/message_jobs.h"
#include "runtime/cpu.h"
#include "walk/walker.h"

namespace frontgi {

template <class T>
void message_sum(const Cpu& cpu, const Messages<T>& job, Matrix<T> out) {
  walk(cpu, job, cpu.kernels<MessageKernels<T>>().sum, {out}, 10 + job.width() / 2.0);
}

template <class T>
void message_statistics(const Cpu& cpu, const Messages<T>& job, Sink<Real<T>> out) {
  walk(cpu, job, cpu.kernels<MessageKernels<T>>().statistics, out, 10.0 + job.width());
}

template <class T>
void message_gradients(const Cpu& cpu, const MessageGradients<T>& job, Matrix<T> of_x) {
  walk(cpu, job, cpu.kernels<MessageKernels<T>>().gradients, {of_x}, 10.0 + job.width());
}

#define FRONTGI_INSTANTIATE(T)                                                     \
  template void message_sum(const Cpu&, const Messages<T>&, Matrix<T>);            \
  template void message_statistics(const Cpu&, const Messages<T>&, Sink<Real<T>>); \
  template void message_gradients(const Cpu&, const MessageGradients<T>&, Matrix<T>);
FRONTGI_FOR_EACH_FLOAT(FRONTGI_INSTANTIATE)

}  // namespace frontgi
