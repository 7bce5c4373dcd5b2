// The cards that the virtual GPU can be.

#ifndef MOTLEY_TESTS_VIRTUAL_GPU_CARDS_H_
#define MOTLEY_TESTS_VIRTUAL_GPU_CARDS_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace motley::virtual_gpu {

// What holds for all of them.
inline constexpr int kMaxThreads = 1024;
inline constexpr int kDefaultSharedBytes = 48 * 1024;

struct Card {
  std::string_view key;
  const char* name = nullptr;
  int sm = 0;
  int multiprocessors = 0;
  int megahertz = 0;
  int64_t memory_bytes = 0;
  int block_shared_kib = 0;  // For a kernel that asks.
  int link_megabytes_per_second = 0;

  int slot = 0;      // Its place in the list.
  std::string uuid;  // "GPU-" and five groups of hex digits.
};

// Reads a list such as "p100,p104:64M". If it is malformed, returns nothing and
// sets `error`.
std::vector<Card> ParseCards(std::string_view list, std::string& error);

// Applies a value of CUDA_VISIBLE_DEVICES: slots, or the starts of UUIDs. As in
// CUDA, the first entry that names no single card ends the list.
std::vector<Card> VisibleCards(const std::vector<Card>& cards,
                               std::string_view visible);

}  // namespace motley::virtual_gpu

#endif  // MOTLEY_TESTS_VIRTUAL_GPU_CARDS_H_
