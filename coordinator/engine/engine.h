#ifndef MOTLEY_COORDINATOR_ENGINE_ENGINE_H_
#define MOTLEY_COORDINATOR_ENGINE_ENGINE_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "coordinator/planner/plan_options.h"
#include "coordinator/scheduler/scheduler_load.h"
#include "coordinator/scheduler/token_request.h"
#include "coordinator/supervisor/link_status.h"
#include "coordinator/supervisor/worker_status.h"
#include "model/gguf/gguf_file.h"
#include "model/images/image.h"

namespace motley {

// The model, and what the plan in force makes room for. The fields from `slots`
// on change when the model is planned again.
struct EngineInfo {
  std::string architecture;
  int layers = 0;
  int width = 0;
  int vocabulary = 0;
  int trained_context = 0;
  int64_t parameters = 0;
  int64_t weight_bytes = 0;

  int slots = 0;            // Requests that run at once.
  int cache_tokens = 0;     // Shared by all of them.
  int request_context = 0;  // The most one request holds, prompt and answer.

  // What EncodeImage() takes; or why images are refused, with the remedy.
  absl::StatusOr<ImageRules> images = absl::InvalidArgumentError(
      "This model has no image encoder. Start the server with --mmproj FILE.");

  MemoryUse memory;
};

enum class EngineState : uint8_t {
  kLoading,  // At first, and whenever the workers are started again.
  kReady,
  kFailed,  // For good.
};

// What the plan does without, since it has failed.
struct LeftOut {
  std::string device;  // Such as "cuda:1", "host box" or "the image encoder".
  std::string reason;
};

struct EngineStatus {
  EngineState state = EngineState::kLoading;
  absl::Status failure;  // Why, in kFailed.
  SchedulerLoad load;
  std::vector<WorkerStatus> workers;  // In pipeline order; only in kReady.
  std::vector<LinkStatus> links;      // Between cards; likewise.
  // In kLoading, why requests are refused, if they are: hosts have yet to join,
  // or the devices that work cannot hold the model.
  std::string waiting;
  // As `links`, but between any workers, and with their traffic.
  std::vector<LinkStatus> hops;
  int64_t restarts = 0;  // Of the workers, after a fault.
  std::vector<LeftOut> left_out;
};

// Turns token requests into tokens, on worker processes that it owns. Any
// thread may call. If a worker fails, all are started again, if need be with
// another plan, and requests go on where they were. See docs/recovery.md.
class Engine {
 public:
  // Ends all requests with Unavailable, and stops the workers.
  virtual ~Engine() = default;

  // The result stays valid, and the same, for the engine's life. A later call
  // may give another.
  virtual const EngineInfo& info() const = 0;
  virtual EngineStatus status() const = 0;

  // Has the workers report, so that status() covers the steps that have ended.
  // It waits for up to a second.
  virtual void RefreshStatus() {}

  // Queues a request, also while the workers load. On an error the sink is
  // never called: InvalidArgument for a bad token, setting or length, which
  // the message names; ResourceExhausted for a full queue; Unavailable once the
  // engine has failed, and while its status says what it is `waiting` for.
  virtual absl::StatusOr<RequestId> Submit(TokenRequest request,
                                           std::shared_ptr<TokenSink> sink) = 0;

  // Encodes an image that follows info().images, or remembers having done so.
  // That can take minutes, so `wanted` is asked between short pieces of work
  // whether to go on. Fails as Submit() does, with Cancelled, or with Internal
  // if the encoder's worker keeps failing at this image.
  virtual absl::StatusOr<std::shared_ptr<const EncodedImage>> EncodeImage(
      const Image& image, absl::FunctionRef<bool()> wanted) = 0;

  // The image that EncodeImage() gave this id, or null if it would have to be
  // encoded again. It never waits.
  virtual std::shared_ptr<const EncodedImage> RecallImage(int32_t id) = 0;

  // Ends a request with Cancelled, unless it has already ended.
  virtual void Cancel(RequestId id) = 0;
};

// Checks the model, looks for cards, makes a plan, logs it with its notices,
// and returns while the workers load. `file` is not used afterwards. Errors
// that the file causes name it.
absl::StatusOr<std::unique_ptr<Engine>> StartEngine(const GgufFile& file,
                                                    const PlanOptions& options);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_ENGINE_ENGINE_H_
