#include "cli/console.h"

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>

#include "absl/strings/str_format.h"
#include "base/input.h"
#include "base/status.h"
#include "base/units.h"

namespace motley {
namespace {

constexpr int64_t kMaxInputBytes = kGiB;

std::atomic<bool> signalled = false;

}  // namespace

absl::Status Print(absl::string_view text) {
  while (!text.empty()) {
    const ssize_t bytes = write(STDOUT_FILENO, text.data(), text.size());
    if (bytes > 0) text.remove_prefix(bytes);
    if (bytes < 0 && errno != EINTR) {
      return SystemError("Cannot write to standard output");
    }
  }
  return absl::OkStatus();
}

void Tell(absl::string_view line) { absl::FPrintF(stderr, "%s\n", line); }

absl::StatusOr<std::string> ReadStandardInput() {
  absl::StatusOr<std::string> input = ReadToEndOrLimit(
      STDIN_FILENO, kMaxInputBytes, "Cannot read standard input");
  if (!input.ok() || std::ssize(*input) <= kMaxInputBytes) return input;
  return absl::InvalidArgumentError(
      absl::StrFormat("Standard input passes the limit of %s. Split it.",
                      FormatBytes(kMaxInputBytes)));
}

void CatchSignals(std::initializer_list<int> signals) {
  struct sigaction action = {};
  action.sa_handler = [](int /*signal*/) { signalled = true; };
  for (const int signal : signals) sigaction(signal, &action, nullptr);
}

bool TakeSignal() { return signalled.exchange(false); }

}  // namespace motley
