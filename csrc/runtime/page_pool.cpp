#include "runtime/page_pool.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <string_view>

#include "programs/views.h"
#include "runtime/memory.h"

namespace frontgi {
namespace {

struct Block {
  char* data;
  int64_t bytes;
};

// It has no destructor, as a tensor may outlive this library's statics.
struct Pool {
  static constexpr int kMostIdle = 8;

  std::mutex lock;
  Block idle[kMostIdle] = {};  // the oldest first
  int count = 0;
  int64_t held = 0, live = 0, most_live = 0;

  Block remove(int index) {
    const Block block = idle[index];
    std::copy(idle + index + 1, idle + count--, idle + index);
    return block;
  }

  void unmap(Block block) {
    if (block.bytes > 0) munmap(block.data, block.bytes);
    held -= block.bytes;
  }

  // One that is a little too long is cut, as the sizes of sampled batches vary.
  char* reuse(int64_t bytes) {
    for (int index = count - 1; index >= 0; --index) {
      if (idle[index].bytes < bytes || idle[index].bytes > bytes + bytes / 4) continue;
      const Block block = remove(index);
      unmap({block.data + bytes, block.bytes - bytes});
      return block.data;
    }
    return nullptr;
  }

  char* map(int64_t bytes) {
    while (count > 0 && held + bytes > std::max(most_live, live + bytes)) unmap(remove(0));
    void* const data =
        mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED) return nullptr;
    advise_huge_pages(data, bytes);
    held += bytes;
    return static_cast<char*>(data);
  }
};

constinit Pool pool;

// Fork handlers, without which a child could inherit the lock from a thread that it lacks.
const int kForkHandlers = pthread_atfork([] { pool.lock.lock(); }, [] { pool.lock.unlock(); },
                                         [] { pool.lock.unlock(); });

bool is_limited(int resource) {
  rlimit limit;
  return getrlimit(static_cast<decltype(RLIMIT_AS)>(resource), &limit) != 0 ||
         limit.rlim_cur != RLIM_INFINITY;
}

bool is_wanted() {
  const char* const value = std::getenv("FRONTGI_REUSE");
  // An idle block would still count against a limit on addresses.
  return !(value && std::string_view(value) == "0") && !is_limited(RLIMIT_AS) &&
         !is_limited(RLIMIT_DATA);
}

}  // namespace

void* take_pages(int64_t bytes) {
  if (bytes < kLeastPooledBytes || !is_wanted()) return nullptr;
  bytes = round_up(bytes, kHugePage);
  const std::lock_guard guard(pool.lock);
  char* data = pool.reuse(bytes);
  if (!data) data = pool.map(bytes);
  if (data) pool.most_live = std::max(pool.most_live, pool.live += bytes);
  return data;
}

void give_back_pages(void* data, int64_t bytes) {
  const Block block{static_cast<char*>(data), round_up(bytes, kHugePage)};
  const bool is_reclaimable = madvise(block.data, block.bytes, MADV_FREE) == 0;
  const std::lock_guard guard(pool.lock);
  pool.live -= block.bytes;
  if (!is_reclaimable) return pool.unmap(block);
  if (pool.count == Pool::kMostIdle) pool.unmap(pool.remove(0));
  pool.idle[pool.count++] = block;
}

void release_idle_pages() {
  const std::lock_guard guard(pool.lock);
  while (pool.count > 0) pool.unmap(pool.remove(0));
  pool.most_live = pool.live;
}

}  // namespace frontgi
