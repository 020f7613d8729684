#include <cmath>
#include <cstring>

#include "dropout/mask_kernels.h"

namespace frontgi {
namespace {

constexpr double kCyclesPerDraw = 1.2;

// A thread must move the generator to its own part, which takes this share of the time of drawing.
// So each part is that much shorter than the one before, and a fifth thread would gain little.
constexpr double kSkipShare = 0.5;
constexpr int kMostParts = 4;

int64_t start_of_part(int64_t part, int parts, int64_t bits) {
  const auto before = [](int count) { return 1 - std::pow(1 - kSkipShare, count); };
  return std::min(bits, round_up(std::ceil(bits * before(part) / before(parts)), kRoundBits));
}

}  // namespace

void draw_mask(const Cpu& cpu, MersenneTwister& generator, double keep, int64_t bits,
               uint8_t* mask) {
  const DrawBits draw = cpu.kernels<DrawBits>();
  const uint64_t limit = std::ceil(std::ldexp(keep, 53));
  const MersenneTwister start = generator;
  Team team = cpu.team(kCyclesPerDraw * (1 - kSkipShare) * bits);
  const int parts = std::min(team.size(), kMostParts);
  std::memset(mask + bits / 8, 0, mask_bytes(bits) - bits / 8);
  team.share(parts, [&](int64_t part) {
    const Range own{start_of_part(part, parts, bits), start_of_part(part + 1, parts, bits)};
    if (own.size() == 0) return;
    MersenneTwister copy = start;
    draw(copy, limit, own.begin, nullptr);
    draw(copy, limit, own.size(), mask + own.begin / 8);
    if (own.end == bits) generator = copy;
  });
}

template <class T>
void unpack_mask(const Cpu& cpu, const uint8_t* mask, int64_t bits, T* out) {
  const UnpackBits<T> unpack = cpu.kernels<UnpackBits<T>>();
  Team team = cpu.team(0.1 * sizeof(T) * bits);
  team.share(team.task_count(), [&](int64_t task) {
    unpack(mask, Range{0, bits}.part(task, team.task_count()), out);
  });
}

void gather_mask_rows(const Cpu& cpu, const uint8_t* mask, int64_t mask_rows, int64_t width,
                      Ids rows, int64_t count, uint8_t* out) {
  constexpr int64_t kTaskRows = 4096, kPiece = 24;  // so that tasks end at a byte
  std::memset(out + count * width / 8, 0, mask_bytes(count * width) - count * width / 8);
  cpu.team(8.0 * count).share(ceil_div(count, kTaskRows), [&](int64_t task) {
    const Range own = Range{0, count}.piece(task, kTaskRows);
    uint8_t* next = out + own.begin * width / 8;
    uint32_t pending = 0, filled = 0;
    for (int64_t row = own.begin; row < own.end; ++row) {
      const uint64_t from = rows.unchecked(row);
      for (int64_t column = 0; column < width; column += kPiece) {
        const uint64_t first = from * width + column, size = std::min(kPiece, width - column);
        uint32_t word = 0;
        if (from < static_cast<uint64_t>(mask_rows))
          std::memcpy(&word, mask + first / 8, sizeof word);
        pending |= (word >> first % 8 & ((1u << size) - 1)) << filled;
        for (filled += size; filled >= 8; filled -= 8, pending >>= 8) *next++ = pending;
      }
    }
    if (filled > 0) *next = pending;
  });
}

#define FRONTGI_INSTANTIATE(T) template void unpack_mask(const Cpu&, const uint8_t*, int64_t, T*);
FRONTGI_FOR_EACH_FLOAT(FRONTGI_INSTANTIATE)

}  // namespace frontgi
