// The standard streams, and the signals that a user sends.

#ifndef MOTLEY_CLI_CONSOLE_H_
#define MOTLEY_CLI_CONSOLE_H_

#include <initializer_list>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace motley {

// Writes a result to standard output at once. Fails if the disk is full, say.
absl::Status Print(absl::string_view text);

// Writes a line for the user to standard error.
void Tell(absl::string_view line);

// All of it, byte for byte, up to 1 GiB.
absl::StatusOr<std::string> ReadStandardInput();

// From now on these signals only set a flag, and break off a waiting read().
void CatchSignals(std::initializer_list<int> signals);

// Clears that flag, and returns whether it was set. Any thread may call.
bool TakeSignal();

}  // namespace motley

#endif  // MOTLEY_CLI_CONSOLE_H_
