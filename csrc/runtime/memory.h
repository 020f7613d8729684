#pragma once

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <string>

namespace frontgi {

inline constexpr int64_t kCacheLine = 64, kHugePage = 2 << 20;

// Throws with the message of torch's allocator, which batch-size finders look for.
[[noreturn]] void throw_out_of_memory(const std::string& wanted);

// Asks for huge pages behind a large allocation that has not been touched yet.
void advise_huge_pages(void* data, int64_t bytes);

struct Release {
  int64_t pooled_bytes = 0;  // 0 for memory of the C library's
  void operator()(void* data) const;
};

std::unique_ptr<void, Release> allocate_untouched(int64_t count, int64_t element_bytes);

// Scratch memory. It is allocated before a team starts, so that nothing throws inside one, and left
// untouched, so that each page lands on the NUMA node of the domain that first writes it.
template <class T>
class Buffer {
 public:
  explicit Buffer(int64_t count = 0) : memory_(allocate_untouched(count, sizeof(T))) {}

  T* data() const { return static_cast<T*>(memory_.get()); }
  T& operator[](int64_t index) const { return data()[index]; }

 private:
  std::unique_ptr<void, Release> memory_;
};

}  // namespace frontgi
