#include "coordinator/hosts/roster.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/synchronization/mutex.h"
#include "base/grpc_status.h"
#include "base/status.h"
#include "coordinator/hosts/hello.h"
#include "coordinator/hosts/pieces.h"
#include "coordinator/hosts/remote_crew.h"
#include "glog/logging.h"
#include "motley/internal/hosts.grpc.pb.h"

namespace motley {
namespace {

using Stream = grpc::ServerReaderWriter<internal::Order, internal::Report>;

bool HaveSameCards(const Offer& a, const Offer& b) {
  return std::ranges::equal(a.cards.cards(), b.cards.cards(), {},
                            &internal::Card::uuid, &internal::Card::uuid);
}

std::string Describe(const Offer& offer) {
  std::string text = absl::StrFormat("%d core%s, %s", offer.machine.cores,
                                     offer.machine.cores == 1 ? "" : "s",
                                     FormatBytes(offer.machine.memory_bytes));
  for (const internal::Card& card : offer.cards.cards()) {
    absl::StrAppend(&text, ", ", card.name());
  }
  return text;
}

class RosterService final : public Roster,
                            public internal::Coordinator::Service {
 public:
  RosterService(int expected, Token token, internal::StoredModel model)
      : expected_(expected),
        token_(std::move(token)),
        model_(std::move(model)),
        switchboard_(Switchboard::Create(token_)) {}

  ~RosterService() override {
    const absl::MutexLock lock(&mutex_);
    stopping_ = true;
  }

  absl::Status Listen(const Endpoint& endpoint,
                      const std::optional<Identity>& identity) {
    has_tls_ = identity.has_value();
    ASSIGN_OR_RETURN(port_, Port::Open(endpoint, "--listen-workers", identity,
                                       {this, switchboard_->service()}));
    LOG(INFO) << "Listening for workers on " << port_->endpoint().ToString()
              << (identity ? ", with TLS. " : ". ") << Waiting();
    LOG_IF(WARNING, !identity && !port_->endpoint().IsLoopback())
        << "Without --tls-cert, whoever can watch the network can read the "
           "prompts, and join as a worker.";
    return absl::OkStatus();
  }

  bool Settle() override {
    if (!Waiting().empty()) return false;
    CountDepartures();  // A plan with a place for a ghost would never load.
    const absl::MutexLock lock(&mutex_);
    if (std::ssize(places_) < expected_) return false;
    settled_ = true;
    // The order of arrival would change the plan, and the shares with it.
    std::ranges::sort(places_, {},
                      [](const Place& place) { return place.offer.host; });
    return true;
  }

  std::vector<Offer> offers() const override {
    const absl::MutexLock lock(&mutex_);
    std::vector<Offer> offers;
    offers.reserve(places_.size());
    for (const Place& place : places_) offers.push_back(place.offer);
    return offers;
  }

  bool has_tls() const override { return has_tls_; }

  std::string Waiting() const override {
    const absl::MutexLock lock(&mutex_);
    return WaitingLocked();
  }

  bool IsPresent(int machine) const override {
    const absl::MutexLock lock(&mutex_);
    return places_.at(machine - 1).session != nullptr;
  }

  int64_t CountDepartures() override {
    mutex_.Lock();
    const std::vector<Place> places = places_;
    mutex_.Unlock();
    for (const Place& place : places) {
      if (place.session != nullptr) place.session->Ask({}).IgnoreError();
    }
    const absl::MutexLock lock(&mutex_);
    return departures_;
  }

  absl::StatusOr<std::unique_ptr<RemoteWorkers>> Open(
      const internal::Plan& plan, const Links& links,
      OnFailure on_failure) override {
    RemoteCrewSetup setup = {
        .plan = plan, .model = model_, .on_failure = std::move(on_failure)};
    {
      const absl::MutexLock lock(&mutex_);
      setup.id = ++crews_;
      for (const internal::WorkerPlan& worker : plan.workers()) {
        if (worker.machine() == 0) continue;
        const Place& place = places_.at(worker.machine() - 1);
        if (place.session == nullptr) {
          return absl::UnavailableError(WaitingLocked());
        }
        setup.sessions[worker.machine()] = place.session;
      }
    }
    return OpenRemoteCrew(std::move(setup), links, *switchboard_);
  }

  grpc::Status Join(grpc::ServerContext* context, Stream* stream) override {
    const absl::Status status = Serve(*context, *stream);
    // One for which there is no place keeps trying, and says so itself.
    LOG_IF(WARNING, !status.ok() && !absl::IsResourceExhausted(status))
        << "Refused a worker at " << CallerOf(*context) << ": "
        << status.message();
    return ToGrpc(status);
  }

 private:
  struct Place {
    std::string wanted_name;  // The offer's differs if this one was taken.
    Offer offer;
    std::shared_ptr<Session> session;  // Null while its agent is away.
  };

  absl::Status Serve(const grpc::ServerContext& context, Stream& stream) {
    RETURN_IF_ERROR(token_.Admit(context));
    internal::Report report;
    if (!stream.Write({}) || !stream.Read(&report)) return absl::OkStatus();
    ASSIGN_OR_RETURN(const Offer offer, FromHello(report.hello()));
    ASSIGN_OR_RETURN(const std::shared_ptr<Session> session,
                     Enter(offer, CallerOf(context), stream));
    while (stream.Read(&report)) session->Deliver(report);
    // First, so that whoever hears of the loss finds the place empty.
    Leave(session);
    session->End();
    return absl::OkStatus();
  }

  absl::StatusOr<std::shared_ptr<Session>> Enter(const Offer& offer,
                                                 const std::string& address,
                                                 Stream& stream) {
    const absl::MutexLock lock(&mutex_);
    ASSIGN_OR_RETURN(Place* const place,
                     settled_ ? FindOwnPlace(offer) : AddPlace(offer));
    place->session = std::make_shared<Session>(
        place->offer.host,
        [&stream](const internal::Order& order) { stream.Write(order); });
    internal::Order welcome;
    welcome.set_welcome(place->offer.host);
    place->session->Tell(welcome);
    LogChange(absl::StrFormat("Host %s has joined from %s: %s.",
                              place->offer.host, address, Describe(offer)));
    return place->session;
  }

  absl::StatusOr<Place*> AddPlace(Offer offer)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (std::ssize(places_) == expected_) return NoPlace();
    const std::string wanted = offer.host;
    const auto has_name = [&](const Place& place) {
      return absl::EqualsIgnoreCase(place.offer.host, offer.host);
    };
    for (int copy = 2; std::ranges::any_of(places_, has_name); ++copy) {
      offer.host = absl::StrCat(wanted, "-", copy);
    }
    return &places_.emplace_back(Place{wanted, std::move(offer)});
  }

  absl::StatusOr<Place*> FindOwnPlace(const Offer& offer)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    absl::Status refusal = NoPlace();
    for (Place& place : places_) {
      if (place.session != nullptr) continue;
      if (place.wanted_name != offer.host && place.offer.host != offer.host) {
        continue;
      }
      if (HaveSameCards(place.offer, offer)) return &place;
      refusal = absl::ResourceExhaustedError(absl::StrFormat(
          "The server's plan is for the cards that %s had before (%s). Start "
          "the server again.",
          place.offer.host, Describe(place.offer)));
    }
    return refusal;
  }

  absl::Status NoPlace() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const std::string waiting = WaitingLocked();
    return absl::ResourceExhaustedError(absl::StrFormat(
        "The server has given out all places (--expect-workers %d). %s",
        expected_,
        waiting.empty()
            ? "To add this machine, start it again with a larger number."
            : waiting + " To stand in for one, pass its --name."));
  }

  void Leave(const std::shared_ptr<Session>& session) {
    const absl::MutexLock lock(&mutex_);
    const auto place = std::ranges::find(places_, session, &Place::session);
    const std::string news =
        absl::StrCat("Host ", place->offer.host, " has left.");
    place->session = nullptr;
    if (!settled_) places_.erase(place);
    ++departures_;
    if (!stopping_) LogChange(news);
  }

  void LogChange(const std::string& news) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const std::string waiting = WaitingLocked();
    LOG(INFO) << news << (waiting.empty() ? "" : " ") << waiting;
  }

  std::string WaitingLocked() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (std::ssize(places_) < expected_) {
      return absl::StrFormat("Waiting for workers: %d of %d have joined.",
                             places_.size(), expected_);
    }
    std::vector<absl::string_view> away;
    for (const Place& place : places_) {
      if (place.session == nullptr) away.emplace_back(place.offer.host);
    }
    if (away.empty()) return "";
    return absl::StrFormat("Waiting for host%s %s to join again.",
                           away.size() == 1 ? "" : "s",
                           absl::StrJoin(away, ", "));
  }

  const int expected_;
  bool has_tls_ = false;
  const Token token_;
  const internal::StoredModel model_;
  const std::unique_ptr<Switchboard> switchboard_;

  mutable absl::Mutex mutex_;
  // Once settled, each is one before its machine's number.
  std::vector<Place> places_ ABSL_GUARDED_BY(mutex_);
  bool settled_ ABSL_GUARDED_BY(mutex_) = false;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  int64_t departures_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t crews_ ABSL_GUARDED_BY(mutex_) = 0;

  std::unique_ptr<Port> port_;  // Last, since its calls use all of the above.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Roster>> Roster::Start(
    const RosterOptions& options, const GgufFile& model) {
  ASSIGN_OR_RETURN(const Endpoint endpoint,
                   ParseEndpoint(options.listen, "--listen-workers"));
  ASSIGN_OR_RETURN(Token token, Token::From(options.token));
  std::optional<Identity> identity;
  if (options.certificate) {
    ASSIGN_OR_RETURN(
        identity, ReadIdentity(*options.certificate, options.key.value_or("")));
  }
  auto roster = std::make_unique<RosterService>(
      options.expected, std::move(token), DescribeModel(model));
  RETURN_IF_ERROR(roster->Listen(endpoint, identity));
  return roster;
}

}  // namespace motley
