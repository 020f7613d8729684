// Gives each value of a formula a place in the tile. A place is used again once its value is dead,
// which keeps a tile in the fastest memory.
#pragma once

#include <algorithm>
#include <map>

#include "programs/formula.h"

namespace frontgi {

class SlotAllocator {
 public:
  // The lowest gap that is wide enough.
  Slot take(int32_t width) {
    int64_t start = 0;
    for (const auto& [begin, end] : taken_) {
      if (begin - start >= width) break;
      start = end;
    }
    taken_[start] = start + width;
    tile_width_ = std::max(tile_width_, start + width);
    return {int32_t(start), width};
  }

  void release(Slot slot) { taken_.erase(slot.start); }
  int64_t tile_width() const { return tile_width_; }

 private:
  std::map<int64_t, int64_t> taken_;
  int64_t tile_width_ = 0;
};

}  // namespace frontgi
