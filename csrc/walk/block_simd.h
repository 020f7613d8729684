// The CPU's Block of programs/edge_program.h: some SIMD registers' worth of a row.

using Edge = EdgeOf<int64_t>;
using Loop = LoopOf<int64_t>;

template <class R, int Lanes, int Vectors>
struct RegisterBlock {
  static constexpr int kLanes = Lanes, kVectors = Vectors;
  using Value = Vector<R, Lanes>;
  using Index = Vector<Integer<R>, Lanes>;

  ColumnBlock<Lanes, Vectors> columns;

  template <class Visit>
  FRONTGI_INLINE static void each(const Visit& visit) {
    FRONTGI_UNROLL
    for (int v = 0; v < Vectors; ++v) visit(v);
  }

  // A block of a row, whose vectors are loaded only where they are used.
  template <class T>
  struct Piece {
    const T* start;
    ColumnBlock<Lanes, Vectors> columns;

    FRONTGI_INLINE auto operator[](int v) const {
      if constexpr (std::is_same_v<T, int32_t>) {
        return __builtin_convertvector(load_raw<Lanes>(start + columns.offset(v)), Index);
      } else {
        return load<Lanes>(start + columns.offset(v));
      }
    }
  };

  template <class T>
  FRONTGI_INLINE Piece<T> read(Matrix<const T> matrix, int64_t row) const {
    return {start_of(matrix, row), columns};
  }

  template <class T>
  FRONTGI_INLINE void request(Matrix<const T> matrix, int64_t row) const {
    const char* const start = reinterpret_cast<const char*>(start_of(matrix, row));
    FRONTGI_UNROLL
    for (size_t offset = 0; offset < Vectors * Lanes * sizeof(T); offset += kCacheLine)
      __builtin_prefetch(start + offset);
  }
  FRONTGI_INLINE static void request(const R* number) { __builtin_prefetch(number); }

  template <class T>
  FRONTGI_INLINE void write(Matrix<T> matrix, int64_t row, const Value (&values)[Vectors]) const {
    T* const start = start_of(matrix, row);
    each([&](int v) { store<Lanes>(start + columns.offset(v), values[v]); });
  }

  FRONTGI_INLINE void write(Matrix<int32_t> matrix, int64_t row,
                            const Index (&indices)[Vectors]) const {
    int32_t* const start = start_of(matrix, row);
    each([&](int v) {
      store_raw<Lanes>(start + columns.offset(v),
                       __builtin_convertvector(indices[v], Vector<int32_t, Lanes>));
    });
  }

  FRONTGI_INLINE static Index index(int64_t edge) { return splat<Index>(Integer<R>(edge)); }

  // Gives each lane its head's number, from a matrix with a column for each head. The block may
  // touch no more heads than a full vector has lanes.
  class Heads {
    static constexpr int kWhole = kVectorBytes / sizeof(R);
    using Choice = Vector<Integer<R>>;

   public:
    struct Piece {
      FewNumbers<R> numbers;
      const Heads* heads;

      FRONTGI_INLINE Value operator[](int v) const {
        return numbers.template chosen<Lanes>(heads->choice_[v]);
      }
    };

    FRONTGI_INLINE Heads(RegisterBlock block, int64_t heads, int64_t channels)
        : count_(std::min<int64_t>(heads, kWhole)),
          first_(std::min(block.columns[0] / channels, heads - count_)) {
      each([&](int v) {
        Choice choice = {};
        int64_t head = block.columns[v] / channels, channel = block.columns[v] % channels;
        for (int lane = 0; lane < Lanes; ++lane) {
          choice[lane] = head - first_;
          if (++channel == channels) channel = 0, ++head;
        }
        choice_[v] = choice;
      });
    }

    FRONTGI_INLINE Piece read(Matrix<const R> matrix, int64_t row) const {
      return {{matrix[row] + first_, count_}, this};
    }

   private:
    int64_t count_, first_;
    Choice choice_[Vectors];
  };

 private:
  // All but one multiply-add of it is the same for every row.
  template <class T>
  FRONTGI_INLINE T* start_of(Matrix<T> matrix, int64_t row) const {
    const auto first = reinterpret_cast<intptr_t>(matrix.data + columns.first);
    return opaque(reinterpret_cast<T*>(first + row * (matrix.stride * int64_t{sizeof(T)})));
  }
};
