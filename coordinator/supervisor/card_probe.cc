#include "coordinator/supervisor/card_probe.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "base/file_descriptor.h"
#include "base/status.h"
#include "base/units.h"
#include "coordinator/supervisor/child_process.h"
#include "coordinator/supervisor/worker_programs.h"
#include "google/protobuf/text_format.h"

namespace motley {
namespace {

bool Exists(const char* path) { return access(path, F_OK) == 0; }

bool HasNvidiaDriver() {
  return Exists("/dev/nvidiactl") || Exists("/proc/driver/nvidia/version") ||
         Exists("/usr/lib/wsl/lib/libcuda.so.1");
}

std::string ReadUpTo(int64_t bytes, const FileDescriptor& file) {
  std::string text(bytes, '\0');
  text.resize(std::max<ssize_t>(pread(file.get(), text.data(), bytes, 0), 0));
  return text;
}

absl::StatusOr<internal::CardList> AskWorker(const CardProbe& probe) {
  if (!Exists(probe.program.c_str())) {
    if (!probe.program_is_named && !probe.has_driver)
      return internal::CardList();
    return absl::NotFoundError(absl::StrFormat(
        "This build has no CUDA worker: %s is missing. Install CUDA 12.9 and "
        "build again with ./run.sh, or pass --devices cpu.",
        probe.program));
  }
  // Unlike pipes, these need no reader while the program runs.
  const FileDescriptor output(memfd_create("motley-cards", MFD_CLOEXEC));
  const FileDescriptor errors(memfd_create("motley-errors", MFD_CLOEXEC));
  if (!output.valid() || !errors.valid()) {
    return SystemError("Cannot look for cards");
  }
  const absl::Status end = RunToEnd({.path = probe.program,
                                     .arguments = {"cards"},
                                     .variables = probe.variables,
                                     .output_fd = output.get(),
                                     .error_fd = errors.get()},
                                    probe.timeout);
  if (absl::IsDeadlineExceeded(end)) {
    return absl::DeadlineExceededError(absl::StrFormat(
        "%s. A card or its driver hangs: check with nvidia-smi, and leave that "
        "card out of CUDA_VISIBLE_DEVICES.",
        end.message()));
  }
  if (!end.ok()) {
    const std::string said = ReadUpTo(kKiB, errors);
    return absl::UnavailableError(absl::StrFormat(
        "%s%s%s. It needs the cuBLAS that it was built with: add that one's "
        "folder to LD_LIBRARY_PATH, or build again with ./run.sh.",
        end.message(), said.empty() ? "" : ": ",
        absl::StripAsciiWhitespace(said)));
  }
  internal::CardList cards;
  if (!google::protobuf::TextFormat::ParseFromString(ReadUpTo(kMiB, output),
                                                     &cards)) {
    return absl::DataLossError(absl::StrFormat(
        "%s printed no list of cards. Install it from the same build as this "
        "program.",
        probe.program));
  }
  if (probe.has_driver && cards.cards().empty() && cards.problem().empty()) {
    return absl::NotFoundError(
        "There is an NVIDIA driver, but CUDA sees no card. Check nvidia-smi "
        "and CUDA_VISIBLE_DEVICES, or pass --devices cpu. Maxwell, Pascal and "
        "Volta cards need driver 580 or older, with the closed kernel module.");
  }
  return cards;
}

}  // namespace

internal::CardList ProbeCards() {
  // The usual two ways to hide all cards, which need no CUDA to understand.
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible != nullptr && (*visible == '\0' || *visible == '-')) return {};
  return ProbeCards({.program = CudaWorkerPath(),
                     .program_is_named = !NamedCudaWorker().empty(),
                     .has_driver = HasNvidiaDriver()});
}

internal::Card ProbeAgain(internal::Card card) {
  const Invocation invocation = CardInvocation(card);
  const internal::CardList list =
      ProbeCards({.program = invocation.path,
                  .program_is_named = true,
                  .variables = invocation.variables});
  if (list.cards().empty()) {
    card.set_problem(list.problem().empty()
                         ? "CUDA no longer sees it. Check nvidia-smi and dmesg."
                         : list.problem());
  } else {
    card.set_problem(list.cards(0).problem());
    card.set_free_bytes(list.cards(0).free_bytes());
  }
  return card;
}

internal::CardList ProbeCards(const CardProbe& probe) {
  const absl::StatusOr<internal::CardList> cards = AskWorker(probe);
  if (cards.ok()) return *cards;
  internal::CardList none;
  none.set_problem(std::string(cards.status().message()));
  return none;
}

}  // namespace motley
