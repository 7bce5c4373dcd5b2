#ifndef MOTLEY_COORDINATOR_API_GENERATION_H_
#define MOTLEY_COORDINATOR_API_GENERATION_H_

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "coordinator/api/request.h"
#include "coordinator/engine/engine.h"
#include "model/tokenizer/tokenizer.h"

namespace motley {

// Unavailable: "The server is stopping."
absl::Status StoppingError();

// `prefix` and 24 random hexadecimal digits.
std::string NewId(absl::string_view prefix);

// One request on its way through an engine. Its answer piles up here until it
// is read, so a slow reader holds up nobody. For one thread at a time.
class Generation {
 public:
  // Queues `request`. What is wrong with it is reported here, before any event.
  // `engine` and `stopping` must outlive the result, and `tokenizer` the
  // engine. `constraint` may be null.
  static absl::StatusOr<std::unique_ptr<Generation>> Start(
      Engine& engine, const Tokenizer& tokenizer,
      const std::atomic<bool>& stopping, const Request& request,
      std::shared_ptr<TokenConstraint> constraint);

  Generation(const Generation&) = delete;
  Generation& operator=(const Generation&) = delete;
  // Cancels the request if it has not ended.
  ~Generation();

  // Hands the answer to `reader` as it comes, and returns how it ended. While
  // nothing comes `reader` gets an empty list ten times a second, so that it
  // can look after its client. If it returns false, the result is Cancelled.
  // Once `stopping` is set, it is StoppingError(). Call this once.
  absl::StatusOr<Finish> Follow(
      absl::FunctionRef<bool(absl::Span<const Delta>)> reader);

 private:
  class Sink;

  Generation(Engine& engine, const std::atomic<bool>& stopping, RequestId id,
             std::shared_ptr<Sink> sink);

  Engine& engine_;
  const std::atomic<bool>& stopping_;
  const RequestId id_;
  const std::shared_ptr<Sink> sink_;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_GENERATION_H_
