#include "coordinator/hosts/agent.h"

#include <unistd.h>

#include <algorithm>
#include <climits>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "base/grpc_status.h"
#include "base/status.h"
#include "coordinator/hosts/crew.h"
#include "coordinator/hosts/hello.h"
#include "coordinator/hosts/share_store.h"
#include "coordinator/planner/devices.h"
#include "coordinator/supervisor/card_probe.h"
#include "coordinator/supervisor/worker_programs.h"
#include "glog/logging.h"
#include "grpcpp/channel.h"
#include "motley/internal/hosts.grpc.pb.h"

namespace motley {
namespace {

using internal::Order;
using internal::Report;
using Stream = grpc::ClientReaderWriter<Report, Order>;

constexpr absl::Duration kRetryInterval = absl::Milliseconds(500);
// Each try that is answered looks at the cards anew.
constexpr absl::Duration kRetryIntervalWhenFull = absl::Seconds(5);

// The options, read and checked.
struct Settings {
  Token token;
  Endpoint coordinator;
  std::optional<std::string> authority;
  std::optional<Endpoint> listen;
  std::string store;
  std::vector<FileStamp> programs;
};

std::string OwnName() {
  char text[HOST_NAME_MAX + 1] = "";
  gethostname(text, HOST_NAME_MAX);
  std::string name = text;
  name = name.substr(0, name.find('.'));
  std::erase_if(name, [](char c) { return !IsNameCharacter(c); });
  return name.empty() ? "host" : name;
}

// As it is now: a card's free memory changes.
absl::StatusOr<Offer> LookAround(const AgentOptions& options,
                                 std::vector<std::string>& notices) {
  const PlanOptions wishes = {.devices = options.devices};
  Offer here[] = {{.machine = ThisMachine(), .threads = options.threads}};
  Offer& offer = here[0];
  if (MayUseCards(wishes)) offer.cards = ProbeCards();
  ASSIGN_OR_RETURN(const std::vector<Device> devices,
                   ChooseDevices(here, wishes, notices));
  for (const Device& device : devices) {
    if (options.devices.empty() || device.number == 0) continue;
    offer.devices.push_back(device.is_card() ? device.name : "cpu");
  }
  if (offer.devices.empty() && !options.devices.empty()) {
    return absl::NotFoundError(
        "None of --devices can be lent. Leave it out to lend what there is.");
  }
  offer.host = options.name.empty() ? OwnName() : options.name;
  return FromHello(ToHello(offer));  // As the coordinator will check it.
}

absl::StatusOr<Settings> ReadSettings(const AgentOptions& options) {
  ASSIGN_OR_RETURN(Token token, Token::From(options.token));
  Settings settings = {std::move(token)};
  ASSIGN_OR_RETURN(settings.coordinator, ParseEndpoint(options.join, "--join"));
  if (settings.coordinator.port == 0) {
    return absl::InvalidArgumentError(
        "--join has the port 0. Pass the one that the server has printed.");
  }
  if (options.authority) {
    ASSIGN_OR_RETURN(settings.authority, ReadAuthority(*options.authority));
  }
  if (!options.listen.empty()) {
    ASSIGN_OR_RETURN(settings.listen,
                     ParseEndpoint(options.listen, "--listen"));
    RETURN_IF_ERROR(Listen(*settings.listen, "--listen", "--listen").status());
  }
  ASSIGN_OR_RETURN(settings.store, MakeShareStore(options.store));
  settings.programs = StampWorkerPrograms();
  return settings;
}

// The time from a welcome to the loss of the coordinator.
class Shift {
 public:
  Shift(Crew::Home home, Stream& stream)
      : home_(std::move(home)), stream_(stream) {
    home_.report = [this](const Report& report) {
      const absl::MutexLock lock(&write_mutex_);
      stream_.Write(report);
    };
  }

  void Work() {
    for (Order order; stream_.Read(&order);) {
      Report reply;
      reply.set_id(order.id());
      const absl::Status status = Obey(order, reply);
      if (!status.ok()) {
        LOG(ERROR) << status.message();
        *reply.mutable_error() = ToError(status);
      }
      if (order.id() != 0) home_.report(reply);
    }
  }

 private:
  absl::Status Obey(const Order& order, Report& reply) {
    if (order.kind_case() == Order::KIND_NOT_SET) return absl::OkStatus();
    if (order.has_close() || order.has_open()) crews_.erase(order.crew());
    if (order.has_close()) return absl::OkStatus();
    if (order.has_open()) {
      ASSIGN_OR_RETURN(std::unique_ptr<Crew> crew,
                       Crew::Open(home_, order.crew(), order.open()));
      *reply.mutable_peer() = crew->peer();
      crews_[order.crew()] = std::move(crew);
      return absl::OkStatus();
    }
    if (!crews_.contains(order.crew())) {
      return absl::CancelledError("The workers were stopped.");
    }
    Crew& crew = *crews_[order.crew()];
    if (order.has_connect()) return crew.Connect(order.connect());
    if (order.has_supply()) return crew.Supply(order.supply());
    ASSIGN_OR_RETURN(*reply.mutable_launched(), crew.Launch(order.launch()));
    return absl::OkStatus();
  }

  Crew::Home home_;
  Stream& stream_;
  absl::Mutex write_mutex_;
  std::map<int64_t, std::unique_ptr<Crew>> crews_;
};

// OK if it was welcome, and has since lost the coordinator.
absl::Status JoinOnce(const AgentOptions& options, const Settings& settings,
                      const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const NetworkRoute route,
                   RouteTo(settings.coordinator, settings.authority,
                           settings.coordinator.host));
  grpc::ClientContext context;
  settings.token.Show(context);
  const std::stop_callback cancel(stop, [&] { context.TryCancel(); });
  const std::unique_ptr<Stream> stream =
      internal::Coordinator::NewStub(route.channel)->Join(&context);
  Order order;
  if (!stream->Read(&order)) return FromGrpc(stream->Finish());

  std::vector<std::string> said_before;
  ASSIGN_OR_RETURN(Offer offer, LookAround(options, said_before));
  Report report;
  *report.mutable_hello() = ToHello(offer);
  stream->Write(report);
  if (!stream->Read(&order)) return FromGrpc(stream->Finish());
  LOG(INFO) << "Joined " << settings.coordinator.ToString() << " as host "
            << order.welcome() << (settings.authority ? ", with TLS." : ".");

  Shift({.offer = std::move(offer),
         .store = settings.store,
         .programs = settings.programs,
         .token = settings.token,
         .coordinator = route,
         .listen = settings.listen.value_or(Endpoint{route.own_host, 0}),
         .tls = settings.authority.has_value()},
        *stream)
      .Work();
  stream->Finish();
  return absl::OkStatus();
}

// Whether trying again cannot help.
bool IsFinal(const absl::Status& refusal) {
  return absl::IsUnauthenticated(refusal) ||
         absl::IsFailedPrecondition(refusal) ||
         absl::IsInvalidArgument(refusal) || absl::IsNotFound(refusal) ||
         absl::IsUnimplemented(refusal);
}

// gRPC tells the causes apart only in words.
std::string Explain(const absl::Status& failure, const Settings& settings) {
  const absl::string_view said = failure.message();
  if (absl::IsUnimplemented(failure)) {
    return "That is not a port for workers. Pass the server's "
           "--listen-workers.";
  }
  if (!absl::IsUnavailable(failure)) return std::string(said);
  if (absl::StrContains(said, "Connection refused")) {
    return "Nothing listens there yet.";
  }
  if (absl::StrContains(said, "certificate verify failed") ||
      absl::StrContains(said, "is not in peer certificate")) {
    return absl::StrFormat(
        "Its certificate has run out, is not signed by --tls-ca, or does not "
        "list %s among its subjectAltNames.",
        settings.coordinator.host);
  }
  return absl::StrFormat(
      "%s. Check the address, and that the server has %s.", said,
      settings.authority ? "--tls-cert"
                         : "no --tls-cert, or else pass --tls-ca");
}

}  // namespace

absl::Status RunAgent(const AgentOptions& options,
                      const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const Settings settings, ReadSettings(options));
  std::vector<std::string> notices;
  const absl::Status usable = LookAround(options, notices).status();
  for (const std::string& notice : notices) LOG(WARNING) << notice;
  RETURN_IF_ERROR(usable);

  absl::Notification stopped;
  const std::stop_callback notify(stop, [&] { stopped.Notify(); });
  const std::string address = settings.coordinator.ToString();
  std::string last_news;
  for (;;) {
    const absl::Status outcome = JoinOnce(options, settings, stop);
    if (stop.stop_requested()) return absl::OkStatus();
    const std::string news = outcome.ok()
                                 ? absl::StrCat("Lost the server at ", address,
                                                ", and ended its workers.")
                                 : absl::StrCat("Cannot join ", address, ": ",
                                                Explain(outcome, settings));
    if (IsFinal(outcome)) return {outcome.code(), news};
    LOG_IF(INFO, outcome.ok() || news != last_news) << news << " Trying again.";
    last_news = news;
    stopped.WaitForNotificationWithTimeout(absl::IsResourceExhausted(outcome)
                                               ? kRetryIntervalWhenFull
                                               : kRetryInterval);
  }
}

}  // namespace motley
