#include "cuda/walk/walk.h"
#include "programs/aggregation_jobs.h"
#include "programs/message_jobs.h"

namespace frontgi::gpu {

namespace {
#include "programs/message_programs.h"
}  // namespace

// Each makes two gathers for every edge, and the last two hold several results.
template <int Columns, class T>
inline constexpr int kEdgesInFlight<Walked<MessageSum, Columns, T>> = 2;
template <int Columns, class T>
inline constexpr int kEdgesInFlight<Walked<MessageStatistics, Columns, T>> = 2;
template <int Columns, class T>
inline constexpr int kEdgesInFlight<Walked<MessageGradient, Columns, T>> = 2;
template <int Columns, class T>
inline constexpr int kResidentBlocks<Walked<MessageSum, Columns, T>> = 4;
template <int Columns, class T>
inline constexpr int kResidentBlocks<Walked<MessageStatistics, Columns, T>> = 4;
template <int Columns, class T>
inline constexpr int kResidentBlocks<Walked<MessageGradient, Columns, T>> = Columns > 1 ? 3 : 4;

template <class T>
bool allows_packets(const Messages<T>& job) {
  return fit_blocks_of(kFullPacket<T>, job.x, job.edge, job.shift, job.projected.weight);
}

template <class T>
void message_sum(const Gpu& gpu, const Messages<T>& job, Matrix<T> out) {
  walk<MessageSum, T>(gpu, job, Sink<T>{out}, allows_packets(job));
}

// Seven registers for each column leave no room for a packet.
template <class T>
void message_statistics(const Gpu& gpu, const Messages<T>& job, Sink<Real<T>> out) {
  walk<Walked<MessageStatistics, 1, T>>(gpu, job, out);
}

template <class T>
void message_gradients(const Gpu& gpu, const MessageGradients<T>& job, Matrix<T> of_x) {
  const bool packets =
      allows_packets(job) && fit_blocks_of(kFullPacket<T>, job.grad, job.winner, job.of_edge);
  walk<MessageGradient, T>(gpu, job, Sink<T>{of_x}, packets);
}

#define FRONTGI_INSTANTIATE(T)                                                     \
  template void message_sum(const Gpu&, const Messages<T>&, Matrix<T>);            \
  template void message_statistics(const Gpu&, const Messages<T>&, Sink<Real<T>>); \
  template void message_gradients(const Gpu&, const MessageGradients<T>&, Matrix<T>);
FRONTGI_FOR_EACH_FLOAT(FRONTGI_INSTANTIATE)

}  // namespace frontgi::gpu
