#include <unistd.h>

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "base/status.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "coordinator/planner/devices.h"
#include "coordinator/supervisor/card_probe.h"
#include "coordinator/supervisor/child_process.h"
#include "coordinator/supervisor/worker_programs.h"

namespace motley {

absl::Status Execute(const BenchCommand& command) {
  const Offer here[] = {{.cards = ProbeCards()}};
  std::vector<std::string> notices;
  ASSIGN_OR_RETURN(std::vector<Device> devices,
                   ChooseDevices(here, {.devices = command.devices}, notices));
  for (const std::string& notice : notices) Tell(notice);
  std::erase_if(devices, [](const Device& each) { return !each.is_card(); });
  if (devices.empty()) {
    return absl::NotFoundError(
        "There is no card to measure. It takes an NVIDIA card that nvidia-smi "
        "lists and that neither CUDA_VISIBLE_DEVICES nor --devices leaves out, "
        "and a build with CUDA, which ./run.sh makes where it finds a card.");
  }

  // One card that fails should not hide the others.
  absl::Status failure;
  for (const Device& device : devices) {
    RETURN_IF_ERROR(Print(absl::StrFormat("%s%s, %s\n",
                                          &device == devices.data() ? "" : "\n",
                                          device.name, device.card->uuid())));
    Invocation bench = CardInvocation(*device.card);
    bench.arguments = {"bench"};
    bench.output_fd = STDOUT_FILENO;
    failure.Update(WithContext(
        RunToEnd(std::move(bench), absl::InfiniteDuration()), device.name));
  }
  return failure;
}

}  // namespace motley
