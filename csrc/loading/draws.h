// Random numbers from a key and a counter, so that a draw does not depend on the thread that makes
// it.
#pragma once

#include <cstdint>

namespace frontgi {

// SplitMix64 (Steele, Lea and Flood).
class Draws {
 public:
  explicit Draws(uint64_t key) : state_(key) {}

  // An independent stream.
  Draws of(uint64_t number) const { return Draws(mixed(state_ + mixed(number + 1))); }

  // A uniform integer below `limit`, without bias, by Lemire's method.
  uint64_t below(uint64_t limit) {
    unsigned __int128 product = static_cast<unsigned __int128>(next()) * limit;
    while (uint64_t(product) < limit && uint64_t(product) < -limit % limit)
      product = static_cast<unsigned __int128>(next()) * limit;
    return product >> 64;
  }

  // A uniform number strictly between 0 and 1.
  double share() { return ((next() >> 12) + 0.5) * 0x1p-52; }

 private:
  static uint64_t mixed(uint64_t bits) {
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
  }

  uint64_t next() { return mixed(state_ += 0x9e3779b97f4a7c15); }

  uint64_t state_;
};

}  // namespace frontgi
