// What the parts of the store have in common.

#ifndef MOTLEY_MODEL_HUB_STORE_FILES_H_
#define MOTLEY_MODEL_HUB_STORE_FILES_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "base/file_descriptor.h"
#include "model/hub/progress.h"

namespace motley::hub {

inline constexpr char kHubFolder[] = "huggingface";
inline constexpr char kOllamaFolder[] = "ollama";

// The absolute path of one of the store's top folders, which it does not
// create. Fails if the environment does not say where the store is.
absl::StatusOr<std::string> StoreFolder(absl::string_view name);

// Returns `path`.
absl::StatusOr<std::string> MakeFolder(const std::string& path);

// What lies `depth` levels below `folder`, as sorted relative paths. Leaves out
// names that begin with a dot, and folders that cannot be read.
std::vector<std::string> PathsBelow(const std::string& folder, int depth);

// Creates `folder`, waits until no other process is pulling `name` into it, and
// keeps them out while the result lives.
absl::StatusOr<FileDescriptor> LockFolder(const std::string& folder,
                                          absl::string_view name,
                                          const Reporter& reporter);

// Sleeps, unless the work is no longer wanted.
absl::Status Pause(absl::Duration time, const Reporter& reporter);

// -1 if there is no such file.
int64_t SizeOf(const std::string& path);

// In hex.
absl::StatusOr<std::string> Sha256Of(const std::string& path,
                                     const Reporter& reporter);

}  // namespace motley::hub

#endif  // MOTLEY_MODEL_HUB_STORE_FILES_H_
