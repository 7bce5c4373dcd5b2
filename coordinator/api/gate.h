#ifndef MOTLEY_COORDINATOR_API_GATE_H_
#define MOTLEY_COORDINATOR_API_GATE_H_

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "base/units.h"
#include "coordinator/hosts/certificates.h"

namespace motley {

// The memory that the bodies of all open requests may take, beyond a part that
// each has for itself. So large requests never shut out small ones.
inline constexpr int64_t kSharedBodyBytes = kGiB;
inline constexpr int64_t kOwnBodyBytes = 512 * kKiB;

// A body is held as it came, as it was parsed, and as a prompt or an image.
inline constexpr int kCopiesOfBody = 3;

struct GateRules {
  std::vector<std::string> keys;  // With none, anyone may enter.
  std::optional<Identity> tls;
  // What gRPC shows to the user's own commands, which dial an address that the
  // first is rarely made out to.
  std::optional<Identity> local_tls;
  // Patterns, in which "*" is any text. They add to those of this machine.
  std::vector<std::string> origins;
  std::vector<std::string> hosts;
  // For a client that neither sends nor reads when it should.
  absl::Duration timeout = absl::Minutes(1);
};

// What every request passes, over HTTP and gRPC alike: it checks keys, and
// counts what is open. Any thread may call.
class Gate {
 public:
  // One open request. It must not outlive the gate.
  class Pass {
   public:
    explicit Pass(Gate& gate);
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;
    ~Pass();

    // Counts that the request now takes `bytes` in all. It never waits, and
    // fails with ResourceExhausted.
    absl::Status Hold(int64_t bytes);

   private:
    Gate& gate_;
    int64_t shared_bytes_ = 0;
  };

  explicit Gate(GateRules rules);

  // Without the keys, of which only digests are kept.
  const GateRules& rules() const { return rules_; }
  bool has_keys() const { return !digests_.empty(); }

  // Takes the values of the two headers, of which one must hold a key. How long
  // it takes tells nothing of the keys, and the error does not repeat them.
  absl::Status CheckKey(absl::string_view authorization,
                        absl::string_view x_api_key) const;

  // Fails with Unavailable after Close().
  absl::StatusOr<std::unique_ptr<Pass>> Enter();

  // Requests that have entered go on.
  void Close() { closed_ = true; }
  bool closed() const { return closed_; }
  int open_requests() const { return open_requests_; }

 private:
  using Digest = std::array<uint8_t, 32>;

  static Digest DigestOf(absl::string_view key);

  GateRules rules_;
  std::vector<Digest> digests_;
  std::atomic<bool> closed_ = false;
  std::atomic<int> open_requests_ = 0;
  std::atomic<int64_t> shared_bytes_ = 0;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_GATE_H_
