// The files and keys of TLS. All are held in PEM.

#ifndef MOTLEY_COORDINATOR_HOSTS_CERTIFICATES_H_
#define MOTLEY_COORDINATOR_HOSTS_CERTIFICATES_H_

#include <string>

#include "absl/status/statusor.h"

namespace motley {

// What a listener proves itself with.
struct Identity {
  std::string certificate;  // Or a chain.
  std::string key;
};

// Errors name the flag, which gRPC's own would not.
absl::StatusOr<Identity> ReadIdentity(const std::string& certificate_path,
                                      const std::string& key_path);
absl::StatusOr<std::string> ReadAuthority(const std::string& path);

// An agent makes up its own, and the coordinator vouches for it to the others.
// So only the coordinator needs one from the user.
inline constexpr char kMadeUpName[] = "motley-worker";
absl::StatusOr<Identity> MakeUpIdentity();

// Up to 1 MiB, from a file or a pipe. Errors name `flag`.
absl::StatusOr<std::string> ReadSmallFile(const std::string& path,
                                          const char* flag);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_HOSTS_CERTIFICATES_H_
