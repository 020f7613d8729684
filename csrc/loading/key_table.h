// A hash table of keys that are not negative. Its size follows the keys that it is given, and not
// the graph that they come from.
#pragma once

#include <algorithm>
#include <bit>
#include <utility>

#include "runtime/memory.h"

namespace frontgi {

// An Entry begins with its `key`.
template <class Entry>
class KeyTable {
 public:
  static constexpr int64_t kFree = -1;

  // Makes room for so many keys in all, which leave a quarter of it empty.
  void reserve(int64_t keys) {
    const int64_t least = keys + keys / 3 + 2;
    if (least <= size_) return;
    const Buffer<Entry> old = std::move(entries_);
    const int64_t old_size = std::exchange(size_, std::bit_ceil(uint64_t(least)));
    entries_ = Buffer<Entry>(size_);
    std::fill_n(entries_.data(), size_, Entry{kFree});
    for (int64_t at = 0; at < old_size; ++at)
      if (old[at].key != kFree) place_of(old[at].key) = old[at];
  }

  // The key's entry, or else the free one where it belongs.
  Entry& place_of(int64_t key) const {
    int64_t at = home_of(key);
    // One branch, which is nearly always the same for a key that is there and one that is not.
    while (std::min<uint64_t>(entries_[at].key ^ key, entries_[at].key ^ kFree) != 0)
      at = (at + 1) & (size_ - 1);
    return entries_[at];
  }

  void request(int64_t key) const { __builtin_prefetch(&entries_[home_of(key)]); }

 private:
  int64_t home_of(uint64_t key) const {
    return ((key ^ key >> 29) * 0x9e3779b97f4a7c15) >> (std::countl_zero(uint64_t(size_)) + 1);
  }

  Buffer<Entry> entries_;
  int64_t size_ = 0;
};

// An entry takes about as long to arrive from memory as this many take to look up.
inline constexpr int64_t kKeysAhead = 16;

}  // namespace frontgi
