// The draws of programs that 0.2.0 saved: a hash of the seed, the row and the column.
// frontgi_torch/ops/dropout_hash.py has the same hash in torch operators.

// Steele, Lea and Flood's SplitMix64, at the row's place in the seed's sequence.
FRONTGI_INLINE uint64_t row_key(uint64_t seed, uint64_t row) {
  uint64_t bits = seed + (row + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

// Of one column or a vector of them. The key's halves enter at two depths, so that no two rows are
// shifts of one another.
template <class Words>
FRONTGI_INLINE Words hashed(Words columns, uint64_t key) {
  Words bits = (columns + static_cast<uint32_t>(key)) * 0x9e3779b1;
  bits = (bits ^ bits >> 16 ^ static_cast<uint32_t>(key >> 32)) * 0x85ebca6b;
  return (bits ^ bits >> 15) * 0xc2b2ae35;
}
