// A worker for one card, and all else that needs CUDA, which the coordinator
// does not link:
//
//   motley-worker-cuda cards         prints the cards, as a CardList
//   motley-worker-cuda nccl          prints the version of the NCCL it finds
//   motley-worker-cuda bench ...     see worker/proof/proof.h
//   motley-worker-cuda compare ...   likewise
//   motley-worker-cuda probe ...     see worker/probe/probe.h

#include <cstdlib>
#include <iostream>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"
#include "base/status.h"
#include "glog/logging.h"
#include "google/protobuf/text_format.h"
#include "kernels/cuda/cards.h"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/nccl_link.h"
#include "worker/card_peers.h"
#include "worker/probe/probe.h"
#include "worker/proof/proof.h"
#include "worker/proof/self_check.h"
#include "worker/worker_process.h"

namespace motley {
namespace {

int PrintCards() {
  const absl::StatusOr<std::vector<cuda::Card>> cards = cuda::ListCards();
  internal::CardList list;
  list.set_problem(std::string(cards.status().message()));
  for (const cuda::Card& card : cards.value_or(std::vector<cuda::Card>())) {
    internal::Card& out = *list.add_cards();
    out.set_index(card.index);
    out.set_uuid(card.uuid);
    out.set_name(card.name);
    out.set_sm(card.sm);
    out.set_total_bytes(card.total_bytes);
    out.set_free_bytes(card.free_bytes);
    out.set_link_bytes_per_second(card.link_bytes_per_second);
    out.set_problem(card.problem);
  }
  std::string text;
  google::protobuf::TextFormat::PrintToString(list, &text);
  return std::cout << text << std::flush ? EXIT_SUCCESS : EXIT_FAILURE;
}

int PrintNcclVersion() {
  const absl::StatusOr<std::string> version =
      cuda::StartNccl(/*across_hosts=*/false);
  if (!version.ok()) {
    std::cerr << version.status().message() << "\n";
    return EXIT_FAILURE;
  }
  std::cout << "NCCL " << *version << "\n";
  return EXIT_SUCCESS;
}

absl::StatusOr<std::unique_ptr<Backend>> MakeBackend(
    const internal::WorkerPlan& plan) {
  const internal::Budget& budget = plan.budget();
  CudaOptions options = {
      .arena_bytes =
          budget.weight_bytes() + budget.cache_bytes() + budget.scratch_bytes(),
      .plain = plan.cuda().plain()};
  ASSIGN_OR_RETURN(options.card, cuda::FindCard(plan.cuda().card().uuid()));
  if (plan.part() == internal::WorkerPlan::PROMPTS ||
      plan.part() == internal::WorkerPlan::IMAGES) {
    RETURN_IF_ERROR(cuda::SleepWhileWaiting(options.card));
  }
  // Once is enough, and a later seat may not leave room for the check.
  static std::optional<bool> plain;
  if (plain) {
    options.plain = *plain;
    return MakeCudaBackend(options);
  }
  ASSIGN_OR_RETURN(CheckedBackend checked, MakeCheckedCudaBackend(options));
  plain = options.plain || !checked.warning.empty();
  // A worker writes to the server's log.
  LOG_IF(ERROR, !checked.warning.empty())
      << plan.name() << ": " << checked.warning;
  return std::move(checked.backend);
}

}  // namespace
}  // namespace motley

int main(int argc, char** argv) {
  const absl::string_view command = argc > 1 ? argv[1] : "";
  if (command == "cards") return motley::PrintCards();
  if (command == "nccl") return motley::PrintNcclVersion();
  if (command == "bench") return motley::RunKernelBench(argc, argv);
  if (command == "compare") return motley::RunComparison(argc, argv);
  if (command == "probe") return motley::RunCardProbe(argc, argv);
  return motley::RunWorkerProcess(argc, argv, motley::MakeBackend,
                                  motley::MakeCardPeers().get());
}
