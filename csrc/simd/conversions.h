// Copies between a float type and the type of its arithmetic.
#pragma once

#include "runtime/cpu.h"

namespace frontgi {

template <class T>
struct Conversions {
  void (*widen)(Matrix<const T>, Matrix<Real<T>>);
  void (*narrow)(Matrix<const Real<T>>, Matrix<T>);
};

}  // namespace frontgi
