// How commands find the servers that their user runs on this machine.
//
// Each server keeps a file in a folder that only the user can write to:
// $MOTLEY_RUNTIME_DIR, $XDG_RUNTIME_DIR/motley or $TMPDIR/motley-UID. It holds
// a lock on the file, so a record whose server was killed is known to be stale.

#ifndef MOTLEY_CLI_SERVER_RECORDS_H_
#define MOTLEY_CLI_SERVER_RECORDS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/file_descriptor.h"

namespace motley {

struct ServerRecord {
  bool operator==(const ServerRecord&) const = default;

  std::string grpc_address;
  std::string http_address;
  // False for the server of a `motley run`, which may end at any moment.
  bool shared = true;
  // A server that needs a key, or speaks TLS, makes these up for the user's
  // commands. They end with it.
  std::string key;
  std::string certificate;  // In PEM.
};

// Keeps a record in the folder for as long as it lives.
class PublishedRecord {
 public:
  static absl::StatusOr<PublishedRecord> Create(const ServerRecord& record);

  PublishedRecord(PublishedRecord&&) = default;
  ~PublishedRecord();

 private:
  PublishedRecord(FileDescriptor file, std::string path);

  FileDescriptor file_;
  std::string path_;
};

// In order of their HTTP addresses. Deletes stale records, and skips those of
// another version.
absl::StatusOr<std::vector<ServerRecord>> FindLocalServers();

}  // namespace motley

#endif  // MOTLEY_CLI_SERVER_RECORDS_H_
