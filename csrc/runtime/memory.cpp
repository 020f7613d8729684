#include "runtime/memory.h"

#include <sys/mman.h>

#include <stdexcept>

#include "programs/error_text.h"
#include "programs/views.h"
#include "runtime/page_pool.h"

namespace frontgi {

void throw_out_of_memory(const std::string& wanted) {
  throw std::runtime_error("DefaultCPUAllocator: can't allocate memory: you tried to allocate " +
                           wanted);
}

void advise_huge_pages(void* data, int64_t bytes) {
  // Faulting in 4 KiB pages costs several times more than filling them.
  const auto address = reinterpret_cast<intptr_t>(data);
  const int64_t begin = round_up(address, kHugePage);
  const int64_t end = (address + bytes) / kHugePage * kHugePage;
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
}

void Release::operator()(void* data) const {
  pooled_bytes > 0 ? give_back_pages(data, pooled_bytes) : std::free(data);
}

std::unique_ptr<void, Release> allocate_untouched(int64_t count, int64_t element_bytes) {
  if (count == 0) return nullptr;
  // Rows of two or four lines should not straddle the pairs that cores fetch together.
  constexpr int64_t kAlignment = 4 * kCacheLine;
  const bool countable = count <= INT64_MAX / 2 / element_bytes;
  if (void* const pooled = countable ? take_pages(count * element_bytes) : nullptr)
    return {pooled, {count * element_bytes}};
  void* data = countable
                   ? std::aligned_alloc(kAlignment, round_up(count * element_bytes, kAlignment))
                   : nullptr;
  if (!data) throw_out_of_memory(message(count, " elements of ", element_bytes, " bytes"));
  advise_huge_pages(data, count * element_bytes);
  return {data, {}};
}

}  // namespace frontgi
