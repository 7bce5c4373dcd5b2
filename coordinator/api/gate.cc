#include "coordinator/api/gate.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace motley {

Gate::Pass::Pass(Gate& gate) : gate_(gate) { ++gate_.open_requests_; }

Gate::Pass::~Pass() {
  gate_.shared_bytes_ -= shared_bytes_;
  --gate_.open_requests_;
}

absl::Status Gate::Pass::Hold(int64_t bytes) {
  const int64_t more = bytes - kOwnBodyBytes - shared_bytes_;
  if (more <= 0) return absl::OkStatus();
  shared_bytes_ += more;
  const int64_t total = gate_.shared_bytes_.fetch_add(more) + more;
  if (total <= kSharedBodyBytes) return absl::OkStatus();
  // At once, so that the others can finish.
  gate_.shared_bytes_ -= std::exchange(shared_bytes_, 0);
  return absl::ResourceExhaustedError(absl::StrCat(
      "Large requests already fill the ", FormatBytes(kSharedBodyBytes),
      " that the server has for them. Try again later."));
}

Gate::Gate(GateRules rules) : rules_(std::move(rules)) {
  for (const std::string& key : std::exchange(rules_.keys, {})) {
    digests_.push_back(DigestOf(key));
  }
}

absl::Status Gate::CheckKey(absl::string_view authorization,
                            absl::string_view x_api_key) const {
  if (!has_keys()) return absl::OkStatus();
  if (authorization.empty() && x_api_key.empty()) {
    return absl::UnauthenticatedError(
        "This server needs an API key. Send it as `Authorization: Bearer KEY` "
        "or as `x-api-key: KEY`.");
  }
  constexpr absl::string_view kScheme = "Bearer ";
  if (absl::StartsWithIgnoreCase(authorization, kScheme)) {
    authorization.remove_prefix(kScheme.size());
  }
  int matches = 0;
  for (const absl::string_view shown : {authorization, x_api_key}) {
    const Digest digest = DigestOf(absl::StripAsciiWhitespace(shown));
    for (const Digest& known : digests_) {
      matches += CRYPTO_memcmp(digest.data(), known.data(), known.size()) == 0;
    }
  }
  if (matches > 0) return absl::OkStatus();
  return absl::UnauthenticatedError(
      "The API key is wrong. Send one that the server was started with.");
}

absl::StatusOr<std::unique_ptr<Gate::Pass>> Gate::Enter() {
  // Counted first, so that whoever closes the gate sees all who got through.
  auto pass = std::make_unique<Pass>(*this);
  if (closed_) return absl::UnavailableError("The server is stopping.");
  return pass;
}

Gate::Digest Gate::DigestOf(absl::string_view key) {
  Digest digest;
  SHA256(reinterpret_cast<const uint8_t*>(key.data()), key.size(),
         digest.data());
  return digest;
}

}  // namespace motley
