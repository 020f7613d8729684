// Copies a slice of the columns contiguous. With `scale`, each row is multiplied on its way.

template <class T>
void copy_slice(Matrix<const T> from, const Real<T>* scale, Matrix<T> to) {
  constexpr int kStep = kLanes<Real<T>>;
  const int64_t distance = prefetch_distance(from.width * sizeof(T));
  for (int64_t row = 0; row < from.rows; ++row) {
    // Hardware prefetchers do not follow a stride across pages. A piece may end in one more line.
    const T* const ahead = from[std::min(row + distance, from.rows - 1)];
    for (int64_t column = 0; column < from.width; column += kCacheLine / sizeof(T))
      __builtin_prefetch(ahead + column);
    __builtin_prefetch(ahead + from.width - 1);

    const Real<T> factor = scale ? scale[row] : 1;
    int64_t column = 0;
    for (; column + kStep <= from.width; column += kStep)
      store<kStep>(to[row] + column, load<kStep>(from[row] + column) * factor);
    for (; column < from.width; ++column)
      store<1>(to[row] + column, load<1>(from[row] + column) * factor);
  }
}
