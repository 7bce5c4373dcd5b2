#include "tests/cuda/rig.h"
#include "tests/virtual_gpu/virtual_gpu.h"

namespace motley {
namespace {

// One of each generation that has loops of its own. Newer cards run the V100's.
constexpr const char* kCards[] = {"gtx960", "p100", "p104", "v100"};

}  // namespace

std::vector<TestCard> TestCards() {
  std::vector<TestCard> cards;
  for (const char* card : kCards) {
    const std::string name = card;
    cards.push_back({name, CudaOptions{}});
    cards.push_back({name + "_backwards", CudaOptions{}, true});
  }
  cards.push_back({"gtx960_plain", CudaOptions{.plain = true}});
  return cards;
}

void Prepare(const TestCard& card) {
  virtual_gpu::Install(card.name.substr(0, card.name.find('_')));
  virtual_gpu::RunThreadsBackwards(card.threads_backwards);
}

std::optional<int64_t> TakeBlasCalls() {
  return virtual_gpu::TakeCounts().blas_calls;
}

}  // namespace motley
