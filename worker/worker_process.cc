#include "worker/worker_process.h"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "base/grpc_status.h"
#include "base/logging.h"
#include "base/progress.h"
#include "base/status.h"
#include "glog/logging.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "grpcpp/server_posix.h"
#include "model/architectures/planned.h"
#include "model/gguf/gguf_file.h"
#include "motley/internal/worker.grpc.pb.h"
#include "worker/peers.h"
#include "worker/seat.h"
#include "worker/vision/image_desk.h"

namespace motley {
namespace {

// A thread's memory comes from the node that it runs on, and the threads that
// it starts inherit its CPUs.
absl::Status HoldThreadTo(
    const google::protobuf::RepeatedField<int32_t>& cpus) {
  if (cpus.empty()) return absl::OkStatus();
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const int cpu : cpus) CPU_SET(cpu, &set);
  if (sched_setaffinity(0, sizeof(set), &set) == 0) return absl::OkStatus();
  return SystemError("cannot keep to the cores of one NUMA node");
}

// Whether the process has been reading a file or the swap device, or filling
// memory, since the last call. A pulse alone touches far fewer pages.
bool HasBeenPaging() {
  constexpr int64_t kManyPages = 256;
  static std::atomic<int64_t> last_major = 0;
  static std::atomic<int64_t> last_minor = 0;
  rusage usage = {};
  getrusage(RUSAGE_SELF, &usage);
  const int64_t major = usage.ru_majflt - last_major.exchange(usage.ru_majflt);
  const int64_t minor = usage.ru_minflt - last_minor.exchange(usage.ru_minflt);
  return major > 0 || minor >= kManyPages;
}

void AddReport(StepLoop& loop, internal::Statistics& statistics) {
  const StepLoop::Totals totals = loop.totals();
  // Every seat sees the same steps.
  statistics.set_steps(totals.steps);
  statistics.set_rows(totals.rows);
  statistics.set_busy_nanoseconds(statistics.busy_nanoseconds() +
                                  absl::ToInt64Nanoseconds(totals.busy));
  internal::LoanTotals& loans = *statistics.mutable_loans();
  const auto& [cache, streamed_bytes] = totals.loans;
  loans.set_lookups(loans.lookups() + cache.lookups);
  loans.set_hits(loans.hits() + cache.hits);
  loans.set_uploads(loans.uploads() + cache.uploads);
  loans.set_streamed_bytes(loans.streamed_bytes() + streamed_bytes);

  internal::SeatReport& seat = *statistics.add_seats();
  seat.set_stage(loop.links().stage);
  seat.set_steps(totals.steps);
  seat.set_rows(totals.rows);
  seat.set_computing(totals.computing);
  seat.set_round(totals.round);
  seat.set_sums_per_step(loop.links().sums_per_step);
  for (const StepLoop::Slice& slice : loop.TakeSlices()) {
    internal::Slice& out = *statistics.add_slices();
    out.set_stage(seat.stage());
    out.set_step(slice.step);
    out.set_start_nanoseconds(absl::ToUnixNanos(slice.start));
    out.set_nanoseconds(absl::ToInt64Nanoseconds(slice.length));
    out.set_rows(slice.rows);
    out.set_sequences(slice.sequences);
  }
}

class WorkerService final : public internal::Worker::Service {
 public:
  WorkerService(BackendFactory make_backend, Peers* peers)
      : make_backend_(make_backend), peers_(peers) {}

  // Waits for Load() to succeed, then runs steps, on a thread for each seat.
  // The first to fail ends the process.
  void RunSteps() {
    loaded_.WaitForNotification();
    while (seats_.empty()) pause();  // It only encodes images.
    std::vector<std::jthread> threads;
    threads.reserve(seats_.size());
    for (const std::unique_ptr<Seat>& seat : seats_) {
      threads.emplace_back([&] {
        absl::Status failure = HoldThreadTo(cpus_);
        if (failure.ok()) failure = seat->loop().Run();
        LOG(ERROR) << "Worker " << getpid() << " failed: " << failure.message();
        std::_Exit(EXIT_FAILURE);
      });
    }
  }

  grpc::Status LoadEncoder(grpc::ServerContext* /*context*/,
                           const internal::LoadRequest* request,
                           internal::LoadResponse* /*response*/) override {
    return ToGrpc(LoadImageDesk(*request));
  }

  grpc::Status Load(grpc::ServerContext* /*context*/,
                    const internal::LoadRequest* request,
                    internal::LoadResponse* response) override {
    const absl::Status status = LoadParts(*request);
    if (!status.ok()) return ToGrpc(status);
    response->set_kernels(std::string(
        seats_.empty() ? images_->kernels() : seats_.front()->kernels()));
    loaded_.Notify();
    return grpc::Status::OK;
  }

  grpc::Status GetStatistics(grpc::ServerContext* /*context*/,
                             const internal::GetStatisticsRequest* /*request*/,
                             internal::Statistics* response) override {
    const bool paged = HasBeenPaging();
    response->set_progressed(TakeProgress() || paged);
    response->set_now_nanoseconds(absl::GetCurrentTimeNanos());
    if (!loaded_.HasBeenNotified()) return grpc::Status::OK;
    if (images_ != nullptr) {
      response->set_encoding_nanoseconds(images_->busy_nanoseconds());
    }
    for (const auto& seat : seats_) AddReport(seat->loop(), *response);
    return grpc::Status::OK;
  }

  grpc::Status EncodeImage(grpc::ServerContext* /*context*/,
                           const internal::EncodeImageRequest* request,
                           internal::EncodeImageResponse* response) override {
    if (!loaded_.HasBeenNotified() || images_ == nullptr) {
      return {grpc::FAILED_PRECONDITION, "this worker has no image encoder"};
    }
    const absl::Status held = HoldThreadTo(cpus_);
    return ToGrpc(held.ok() ? images_->Work(*request, *response) : held);
  }

  grpc::Status NamePeerLink(grpc::ServerContext* /*context*/,
                            const internal::PeerLinkRequest* request,
                            internal::PeerLinkName* response) override {
    return ToGrpc(MayLink() ? peers_->Name(*request, *response) : CannotLink());
  }

  grpc::Status JoinPeerLink(grpc::ServerContext* /*context*/,
                            const internal::PeerLinkRequest* request,
                            internal::JoinedPeerLink* response) override {
    return ToGrpc(MayLink() ? peers_->Join(*request, *response) : CannotLink());
  }

 private:
  bool MayLink() const { return peers_ != nullptr && !load_called_; }
  static absl::Status CannotLink() {
    return absl::FailedPreconditionError(
        "only a card's worker joins links, and only before it loads");
  }

  absl::Status Prepare(const internal::LoadRequest& request) {
    if (request.version() != MOTLEY_VERSION) {
      return absl::FailedPreconditionError(absl::StrFormat(
          "The worker program is of version %s, and the server of version %s. "
          "Install both from one build, and start the server again.",
          MOTLEY_VERSION, request.version()));
    }
    cpus_ = request.plan().workers(request.worker()).cpu().cpus();
    return HoldThreadTo(cpus_);
  }

  absl::Status LoadImageDesk(const internal::LoadRequest& request) {
    if (load_called_) {
      return absl::FailedPreconditionError("the encoder is loaded first");
    }
    RETURN_IF_ERROR(Prepare(request));
    const internal::Plan& plan = request.plan();
    ASSIGN_OR_RETURN(
        std::unique_ptr<Backend> backend,
        MakeBackend(plan.workers(request.worker()), plan.encoder().budget()));
    ASSIGN_OR_RETURN(images_, ImageDesk::Load(plan, std::move(backend)));
    return absl::OkStatus();
  }

  absl::Status LoadParts(const internal::LoadRequest& request) {
    if (load_called_.exchange(true)) {
      return absl::FailedPreconditionError("a worker loads only once");
    }
    RETURN_IF_ERROR(Prepare(request));
    return request.seats().empty() ? absl::OkStatus() : LoadSeats(request);
  }

  absl::Status LoadSeats(const internal::LoadRequest& request) {
    const internal::Plan& plan = request.plan();
    // On another machine, the agent that started this process has a copy.
    const char* copy = std::getenv("MOTLEY_WORKER_MODEL");
    ASSIGN_OR_RETURN(
        file_, GgufFile::Open(copy != nullptr ? copy : plan.model_path()));
    ASSIGN_OR_RETURN(const ModelSpec model, ReadPlannedModel(*file_, plan));
    for (const internal::Seat& seat : request.seats()) {
      ASSIGN_OR_RETURN(
          std::unique_ptr<Backend> backend,
          MakeBackend(
              plan.workers(request.worker()),
              plan.stages(seat.stage()).members(seat.member()).budget()));
      ASSIGN_OR_RETURN(
          seats_.emplace_back(),
          Seat::Load(request, seat, model, std::move(backend), peers_));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<Backend>> MakeBackend(
      internal::WorkerPlan worker, const internal::Budget& budget) const {
    *worker.mutable_budget() = budget;
    return make_backend_(worker);
  }

  const BackendFactory make_backend_;
  Peers* const peers_;
  std::atomic<bool> load_called_ = false;
  absl::Notification loaded_;  // Publishes the members below.
  std::optional<GgufFile> file_;
  google::protobuf::RepeatedField<int32_t> cpus_;
  std::vector<std::unique_ptr<Seat>> seats_;
  std::unique_ptr<ImageDesk> images_;
};

}  // namespace

int RunWorkerProcess(int argc, char** argv, BackendFactory make_backend,
                     Peers* peers) {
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

  WorkerService service(make_backend, peers);
  const std::unique_ptr<grpc::Server> server =
      grpc::ServerBuilder()
          .SetMaxReceiveMessageSize(-1)  // For an image.
          .RegisterService(&service)
          .BuildAndStart();
  grpc::AddInsecureChannelFromFd(server.get(), control_fd);

  service.RunSteps();
  return EXIT_FAILURE;
}

}  // namespace motley
