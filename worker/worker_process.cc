#include "worker/worker_process.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/synchronization/notification.h"
#include "base/logging.h"
#include "base/mapped_memory.h"
#include "base/status.h"
#include "glog/logging.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "grpcpp/server_posix.h"
#include "model/gguf/gguf_file.h"
#include "motley/internal/worker.grpc.pb.h"
#include "transport/shared_ring.h"
#include "worker/step_loop.h"

namespace motley {
namespace {

// The layers that the plan gives to `worker`.
absl::StatusOr<Range> LayersOf(const internal::Plan& plan, int worker,
                               const ModelSpec& model) {
  if (plan.stages().empty() || plan.width() != model.width() ||
      plan.stages().rbegin()->layers().end() != model.layers()) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "%s has changed since the server started. Start it again.",
        plan.model_path()));
  }
  for (const internal::Stage& stage : plan.stages()) {
    if (stage.members_size() == 1 && stage.members(0).worker() == worker) {
      return Range{stage.layers().begin(), stage.layers().end()};
    }
  }
  return absl::InvalidArgumentError(
      absl::StrFormat("the plan has no stage for worker %d", worker));
}

absl::StatusOr<StepLoop::Links> OpenLinks(const internal::LoadRequest& request,
                                          const internal::WorkerPlan& worker) {
  StepLoop::Links links = {.epoch = request.epoch()};
  ASSIGN_OR_RETURN(links.input, OpenSharedRing(request.input_fd()));
  ASSIGN_OR_RETURN(links.output, OpenSharedRing(request.output_fd()));
  if (worker.cpu().takes_turns()) {
    ASSIGN_OR_RETURN(links.turn, Turn::Open(request.turn_fd()));
  }
  return links;
}

// Once a tensor is on the device, the process need not hold it twice.
void DropFromFile(const WeightSource& source) {
  DropFilePages(absl::MakeSpan(
      source.data, source.row_bytes() * source.stored_rows * source.matrices));
}

class WorkerService final : public internal::Worker::Service {
 public:
  explicit WorkerService(BackendFactory make_backend)
      : make_backend_(make_backend) {}

  // Waits for Load() to succeed, then runs steps until one fails.
  absl::Status RunSteps() {
    loaded_.WaitForNotification();
    return loop_->Run();
  }

  grpc::Status Load(grpc::ServerContext* /*context*/,
                    const internal::LoadRequest* request,
                    internal::LoadResponse* response) override {
    const absl::Status status = LoadStage(*request);
    if (!status.ok()) {
      return {static_cast<grpc::StatusCode>(status.code()),
              std::string(status.message())};
    }
    response->set_kernels(std::string(backend_->name()));
    loaded_.Notify();
    return grpc::Status::OK;
  }

  grpc::Status GetStatistics(grpc::ServerContext* /*context*/,
                             const internal::GetStatisticsRequest* /*request*/,
                             internal::Statistics* response) override {
    if (!loaded_.HasBeenNotified()) return grpc::Status::OK;
    const StepLoop::Totals totals = loop_->totals();
    response->set_steps(totals.steps);
    response->set_rows(totals.rows);
    response->set_busy_nanoseconds(absl::ToInt64Nanoseconds(totals.busy));
    return grpc::Status::OK;
  }

 private:
  absl::Status LoadStage(const internal::LoadRequest& request) {
    if (load_called_.exchange(true)) {
      return absl::FailedPreconditionError("a worker loads only once");
    }
    if (request.version() != MOTLEY_VERSION) {
      return absl::FailedPreconditionError(absl::StrFormat(
          "The worker program is of version %s, and the server of version %s. "
          "Install both from one build, and start the server again.",
          MOTLEY_VERSION, request.version()));
    }
    const internal::Plan& plan = request.plan();
    ASSIGN_OR_RETURN(file_, GgufFile::Open(plan.model_path()));
    ASSIGN_OR_RETURN(const ModelSpec model, ReadModelSpec(*file_));
    ASSIGN_OR_RETURN(const Range layers,
                     LayersOf(plan, request.worker(), model));
    const internal::WorkerPlan& worker = plan.workers(request.worker());
    ASSIGN_OR_RETURN(StepLoop::Links links, OpenLinks(request, worker));
    ASSIGN_OR_RETURN(checkpoints_,
                     MappedMemory::Shared(request.checkpoints_fd()));
    ASSIGN_OR_RETURN(backend_, make_backend_(worker));

    const internal::Capacity& c = plan.capacity();
    const Stage::Setup setup = {
        .layers = layers,
        .capacity = {c.slots(), c.pages(), c.checkpoints(), c.sequence_tokens(),
                     c.step_rows()},
        .checkpoints =
            absl::MakeSpan(checkpoints_.data(), checkpoints_.size())};
    ASSIGN_OR_RETURN(std::unique_ptr<Stage> stage,
                     Stage::Load(*backend_, model, setup, DropFromFile));
    loop_ = std::make_unique<StepLoop>(std::move(stage), std::move(links));
    return absl::OkStatus();
  }

  const BackendFactory make_backend_;
  std::atomic<bool> load_called_ = false;
  absl::Notification loaded_;  // Publishes the members below.
  std::optional<GgufFile> file_;
  MappedMemory checkpoints_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<StepLoop> loop_;
};

}  // namespace

int RunWorkerProcess(int argc, char** argv, BackendFactory make_backend) {
  InitLogging(argv[0]);
  int coordinator = 0;
  int control_fd = 0;
  if (argc != 3 || !absl::SimpleAtoi(argv[1], &coordinator) ||
      !absl::SimpleAtoi(argv[2], &control_fd)) {
    LOG(ERROR)
        << "This program is started by `motley serve`. Run that instead.";
    return 2;
  }
  // The kernel ends this process with its parent, even if it is stopped or
  // stuck. The parent may have died before the request was made.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != coordinator) return EXIT_FAILURE;
  // Terminals and service managers signal every process of a server. It is for
  // the coordinator to act on that.
  std::signal(SIGINT, SIG_IGN);
  std::signal(SIGTERM, SIG_IGN);

  WorkerService service(make_backend);
  const std::unique_ptr<grpc::Server> server =
      grpc::ServerBuilder().RegisterService(&service).BuildAndStart();
  grpc::AddInsecureChannelFromFd(server.get(), control_fd);

  const absl::Status failure = service.RunSteps();
  LOG(ERROR) << "Worker " << getpid() << " failed: " << failure.message();
  return EXIT_FAILURE;
}

}  // namespace motley
