#include "walk/walk_simd.h"

#include "programs/message_programs.h"

template <class T>
constexpr MessageKernels<T> kMessageKernels{walk_rows<MessageSum, 4, T>,
                                            walk_rows<MessageStatistics, 2, T>,
                                            walk_rows<MessageGradient, 4, T>};
