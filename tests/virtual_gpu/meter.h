// Counts the device memory that one kernel moves through a card's cache.
//
// All but a few pages are protected, so that the kernel faults its way through
// them. A page counts unless it was touched within the last 1 MiB of counted
// ones, which is the smallest second-level cache of any card.

#ifndef MOTLEY_TESTS_VIRTUAL_GPU_METER_H_
#define MOTLEY_TESTS_VIRTUAL_GPU_METER_H_

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/units.h"

namespace motley::virtual_gpu {

class Meter {
 public:
  // Takes whole pages, which are open before and after its life.
  explicit Meter(std::vector<std::span<std::byte>> memory)
      : memory_(std::move(memory)) {
    for (const auto pages : memory_) Protect(pages, PROT_NONE);
  }
  Meter(const Meter&) = delete;
  Meter& operator=(const Meter&) = delete;
  ~Meter() {
    for (const auto pages : memory_) Protect(pages, kOpen);
  }

  int64_t bytes() const { return bytes_; }

  // For the handler of a fault in that memory, which then will not recur.
  void Touch(std::byte* address) {
    std::byte* page = address - reinterpret_cast<uintptr_t>(address) % size_;
    const auto [seen, is_new] = last_seen_.try_emplace(page);
    if (is_new || bytes_ - seen->second > kMiB) bytes_ += size_;
    seen->second = bytes_;
    Protect({page, size_}, kOpen);
    open_.push_back(page);
    if (open_.size() <= kOpenPages) return;
    Protect({open_.front(), size_}, PROT_NONE);
    open_.pop_front();
  }

 private:
  static constexpr int kOpen = PROT_READ | PROT_WRITE;
  static constexpr size_t kOpenPages = 128;

  static void Protect(std::span<std::byte> pages, int rights) {
    mprotect(pages.data(), pages.size(), rights);
  }

  const size_t size_ = getpagesize();
  const std::vector<std::span<std::byte>> memory_;
  std::deque<std::byte*> open_;
  std::unordered_map<std::byte*, int64_t> last_seen_;  // As values of bytes_.
  int64_t bytes_ = 0;
};

}  // namespace motley::virtual_gpu

#endif  // MOTLEY_TESTS_VIRTUAL_GPU_METER_H_
