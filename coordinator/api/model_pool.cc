#include "coordinator/api/model_pool.h"

#include <algorithm>
#include <atomic>
#include <list>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "coordinator/api/service.h"
#include "glog/logging.h"

namespace motley {
namespace {

constexpr absl::Duration kLoadingTick = absl::Milliseconds(10);
constexpr absl::Duration kIdleTick = absl::Milliseconds(100);

// A model that is loaded, or whose workers are loading.
struct Resident {
  bool Suits(const CatalogEntry& wanted, const ModelWish& wish) const {
    const EngineInfo& info = service->engine().info();
    const int tokens =
        std::min(wish.context_tokens.value_or(0), info.trained_context);
    return model.digest == wanted.digest &&
           tokens <= std::max(info.request_context, asked_context);
  }

  // Whether it only waits to be destroyed.
  bool IsSpent() const {
    return ready && users == 0 &&
           (dismissed || absl::Now() >= idle_since + keep_alive);
  }

  bool TakesRequests() const { return ready && !dismissed && !IsSpent(); }

  CatalogEntry model;
  int asked_context = 0;
  std::unique_ptr<Service> service;
  absl::Duration keep_alive;
  absl::Time idle_since = absl::Now();  // At first, when it began to load.
  bool ready = false;
  bool dismissed = false;
  int users = 0;
  int onlookers = 0;  // Their leases do not count as a use.
};

// A request that waits for its model.
struct Waiter {
  CatalogEntry model;
  ModelWish wish;
  bool answered = false;
  // The waiter is one of its users.
  absl::StatusOr<Resident*> answer = UnwantedError();
};

// Only the keeper's thread adds and removes residents, and it releases the
// mutex for all that takes time.
class ModelPool final : public Models {
 public:
  ModelPool(PoolLimits limits, ModelSource source)
      : limits_(limits),
        source_(std::move(source)),
        keeper_([this] { Keep(); }) {}

  ~ModelPool() override { Stop(); }

  absl::StatusOr<ModelLease> Acquire(const ModelWish& asked,
                                     Wanted wanted) override {
    if (stopping_) return StoppingError();
    ModelWish wish = asked;
    if (limits_.fixed_context) wish.context_tokens.reset();
    if (wish.name.empty()) return AcquireLatest(wish);
    ASSIGN_OR_RETURN(CatalogEntry model, source_.find(wish.name));

    const absl::MutexLock lock(&mutex_);
    if (Resident* resident = OpenResidentFor(model, wish)) {
      if (wish.only_looks) return Look(*resident);
      return LeaseOf(Use(*resident, wish));
    }
    if (std::ssize(waiters_) >= limits_.waiting_requests) {
      return absl::ResourceExhaustedError(
          absl::StrCat(waiters_.size(),
                       " requests are already waiting for a model to load. "
                       "Try again later, or raise OLLAMA_MAX_QUEUE."));
    }
    Waiter waiter = {std::move(model), wish};
    waiters_.push_back(&waiter);
    stirred_ = true;
    const absl::Status waited = AwaitWhileWanted(
        mutex_, [&] { return waiter.answered || stopping_; }, wanted);
    waiters_.remove(&waiter);
    if (!waiter.answered) return stopping_ ? StoppingError() : waited;
    ASSIGN_OR_RETURN(Resident * resident, waiter.answer);
    return LeaseOf(*resident);
  }

  absl::Status Unload(const ModelWish& wish) override {
    ASSIGN_OR_RETURN(const CatalogEntry model, source_.find(wish.name));
    const absl::MutexLock lock(&mutex_);
    for (Resident& resident : residents_) {
      if (resident.model.digest != model.digest) continue;
      resident.keep_alive = absl::ZeroDuration();
      stirred_ = true;
    }
    return absl::OkStatus();
  }

  std::vector<LoadedModel> Loaded() override {
    std::vector<LoadedModel> loaded;
    const absl::MutexLock lock(&mutex_);
    for (Resident& resident : residents_) {
      if (resident.IsSpent()) continue;
      const bool idle = resident.ready && resident.users == 0;
      loaded.push_back(
          {Look(resident),
           (idle ? resident.idle_since : absl::Now()) + resident.keep_alive,
           resident.model});
    }
    return loaded;
  }

  std::vector<CatalogEntry> Offered() override { return ListCatalog(); }

  absl::StatusOr<CatalogEntry> Find(const ModelWish& wish) override {
    return source_.find(wish.name);
  }

  bool serves_stores() const override { return true; }

  absl::Status Health() override {
    return stopping_ ? StoppingError() : absl::OkStatus();
  }

  void Stop() override {
    const absl::MutexLock lock(&mutex_);
    stopping_ = true;
    stirred_ = true;
    for (Resident& resident : residents_) resident.service->Stop();
  }

  bool stopping() const override { return stopping_; }

 private:
  absl::StatusOr<ModelLease> AcquireLatest(const ModelWish& wish) {
    const absl::MutexLock lock(&mutex_);
    for (Resident& resident : residents_) {
      if (!resident.TakesRequests()) continue;
      if (wish.only_looks) return Look(resident);
      // Requests without a name must not starve those that wait for room.
      if (&resident != in_the_way_) return LeaseOf(Use(resident, wish));
      return absl::UnavailableError(
          "The server is changing models. Name one, or try again shortly.");
    }
    return absl::InvalidArgumentError(
        "No model is loaded, so `model` must name one. GET /v1/models lists "
        "them.");
  }

  Resident* OpenResidentFor(const CatalogEntry& model, const ModelWish& wish)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    for (Resident& resident : residents_) {
      if (resident.TakesRequests() && resident.Suits(model, wish) &&
          (&resident != in_the_way_ || wish.only_looks)) {
        return &resident;
      }
    }
    return nullptr;
  }

  Resident& Use(Resident& resident, const ModelWish& wish)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    ++resident.users;
    resident.keep_alive = wish.keep_alive.value_or(resident.keep_alive);
    MoveToFront(resident);
    return resident;
  }

  void MoveToFront(const Resident& resident)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const auto is_it = [&](const Resident& each) { return &each == &resident; };
    residents_.splice(residents_.begin(), residents_,
                      std::ranges::find_if(residents_, is_it));
  }

  // For a user that Use() has counted.
  ModelLease LeaseOf(Resident& resident) {
    return {resident.service.get(), [this, &resident](const Service*) {
              const absl::MutexLock lock(&mutex_);
              --resident.users;
              resident.idle_since = absl::Now();
              MoveToFront(resident);
              stirred_ = true;
            }};
  }

  ModelLease Look(Resident& resident) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    ++resident.onlookers;
    return {resident.service.get(), [this, &resident](const Service*) {
              const absl::MutexLock lock(&mutex_);
              --resident.onlookers;
            }};
  }

  void Keep() {
    const absl::MutexLock lock(&mutex_);
    while (!stopping_) {
      stirred_ = false;
      CheckEngines();
      DestroySpent();
      // Before a load, so that a model serves all for whom it was loaded.
      AnswerWaiters();
      const bool settled = std::ranges::all_of(
          residents_, [](const auto& r) { return r.ready && !r.IsSpent(); });
      if (waiters_.empty()) in_the_way_ = nullptr;
      if (settled && !waiters_.empty()) LoadFor(*waiters_.front());
      const absl::Duration tick = settled ? kIdleTick : kLoadingTick;
      mutex_.AwaitWithTimeout(
          absl::Condition(&stirred_),
          residents_.empty() ? absl::InfiniteDuration() : tick);
    }
  }

  void CheckEngines() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    std::vector<Resident*> all;  // Requests reorder the list meanwhile.
    for (Resident& resident : residents_) all.push_back(&resident);
    for (Resident* resident : all) {
      if (resident->dismissed) continue;
      mutex_.Unlock();
      const EngineStatus status = resident->service->engine().status();
      mutex_.Lock();
      if (status.state == EngineState::kFailed) {
        Drop(*resident, status.failure.message());
      } else if (!resident->ready) {
        CheckLoading(*resident, status);
      }
    }
  }

  void CheckLoading(Resident& resident, const EngineStatus& status)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (status.state == EngineState::kReady) {
      LOG(INFO) << resident.model.name << " is ready.";
      resident.ready = true;
      resident.idle_since = absl::Now();
      // Here, since with a keep-alive of 0 it is spent unless it has users.
      AnswerAll(resident);
    } else if (!status.waiting.empty()) {
      Drop(resident, status.waiting);
    } else if (absl::Now() >= resident.idle_since + limits_.load_timeout) {
      Drop(resident, absl::StrCat("It did not load within ",
                                  absl::FormatDuration(limits_.load_timeout),
                                  ". Raise OLLAMA_LOAD_TIMEOUT."));
    }
  }

  // Those who wait for a model that had served get it loaded anew.
  void Drop(Resident& resident, absl::string_view why)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const absl::Status error = absl::UnavailableError(
        absl::StrCat(resident.model.name, " has failed: ", why));
    LOG(ERROR) << error.message();
    if (!resident.ready) {
      FailWaiters(resident.model, resident.asked_context, error);
    }
    resident.ready = true;
    resident.dismissed = true;
  }

  // Another context may fit where this one did not.
  void FailWaiters(const CatalogEntry& model, int context_tokens,
                   const absl::Status& error)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    waiters_.remove_if([&](Waiter* waiter) {
      waiter->answered =
          waiter->model.digest == model.digest &&
          waiter->wish.context_tokens.value_or(0) == context_tokens;
      if (waiter->answered) waiter->answer = error;
      return waiter->answered;
    });
  }

  void AnswerAll(Resident& resident) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    waiters_.remove_if([&](Waiter* waiter) ABSL_NO_THREAD_SAFETY_ANALYSIS {
      waiter->answered = resident.Suits(waiter->model, waiter->wish);
      if (waiter->answered) waiter->answer = &Use(resident, waiter->wish);
      return waiter->answered;
    });
  }

  // A model is no longer in the way once its turn is next.
  void AnswerWaiters() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (in_the_way_ != nullptr && !waiters_.empty() &&
        in_the_way_->Suits(waiters_.front()->model, waiters_.front()->wish)) {
      in_the_way_ = nullptr;
    }
    std::vector<Resident*> open;
    for (Resident& resident : residents_) {
      if (resident.TakesRequests() && &resident != in_the_way_) {
        open.push_back(&resident);
      }
    }
    for (Resident* resident : open) AnswerAll(*resident);
  }

  void DestroySpent() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const auto spent = std::ranges::find_if(residents_, [](const Resident& r) {
      return r.IsSpent() && r.onlookers == 0;
    });
    if (spent == residents_.end()) return;
    if (in_the_way_ == &*spent) in_the_way_ = nullptr;
    std::list<Resident> leaving;
    leaving.splice(leaving.end(), residents_, spent);
    mutex_.Unlock();
    const std::string name = leaving.front().model.name;
    leaving.clear();
    LOG(INFO) << name << " is unloaded.";
    mutex_.Lock();
    crowded_.clear();
  }

  // Takes one step: it makes room, waits for room, or starts the workers.
  void LoadFor(const Waiter& waiter) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    std::vector<MemoryUse> neighbours;
    for (Resident& resident : residents_) {
      // It has too short a context, or its name now stands for another model.
      if (resident.model.digest == waiter.model.digest ||
          SameModelName(resident.model.name, waiter.model.name)) {
        return Evict(resident);
      }
      neighbours.push_back(resident.service->engine().info().memory);
    }
    const std::optional<int> context = waiter.wish.context_tokens;
    const std::string attempt =
        absl::StrCat(waiter.model.digest, " ", context.value_or(0));
    if (std::ssize(residents_) >= limits_.loaded_models ||
        crowded_ == attempt) {
      return Evict(LeastMissed());
    }

    in_the_way_ = nullptr;
    // The waiter may give up meanwhile.
    Resident resident = {.model = waiter.model,
                         .asked_context = context.value_or(0),
                         .keep_alive = limits_.keep_alive};
    mutex_.Unlock();
    LOG(INFO) << "Loading " << resident.model.name << ".";
    auto service = source_.load(resident.model, context, std::move(neighbours));
    mutex_.Lock();
    stirred_ = true;
    if (service.ok()) {
      resident.service = *std::move(service);
      residents_.push_front(std::move(resident));
    } else if (absl::IsAborted(service.status()) && !residents_.empty()) {
      LOG(INFO) << resident.model.name << " waits for memory.";
      crowded_ = attempt;
    } else {
      // Not an error that clients try again after, since that would not help.
      const absl::Status error = absl::FailedPreconditionError(
          absl::StrCat(resident.model.name,
                       " cannot be loaded: ", service.status().message()));
      LOG(ERROR) << error.message();
      FailWaiters(resident.model, resident.asked_context, error);
    }
  }

  // The idle one that was used longest ago. If none is idle, it keeps to the
  // one that is being left to finish.
  Resident& LeastMissed() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    Resident* choice =
        in_the_way_ != nullptr ? in_the_way_ : &residents_.back();
    for (Resident& resident : residents_) {
      if (resident.users == 0) choice = &resident;
    }
    return *choice;
  }

  void Evict(Resident& resident) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    in_the_way_ = &resident;
    if (resident.users > 0) return;
    resident.dismissed = true;
    stirred_ = true;
  }

  const PoolLimits limits_;
  const ModelSource source_;
  std::atomic<bool> stopping_ = false;  // Changes under the mutex.

  absl::Mutex mutex_;
  std::list<Resident> residents_ ABSL_GUARDED_BY(mutex_);  // Last used first.
  std::list<Waiter*> waiters_ ABSL_GUARDED_BY(mutex_);     // Oldest first.
  // It takes no new requests, since the first waiter needs it to go.
  Resident* in_the_way_ ABSL_GUARDED_BY(mutex_) = nullptr;
  // The load that is known not to fit beside these residents.
  std::string crowded_ ABSL_GUARDED_BY(mutex_);
  bool stirred_ ABSL_GUARDED_BY(mutex_) = false;  // The keeper has work.

  std::jthread keeper_;  // Last, so that it is joined first.
};

}  // namespace

std::unique_ptr<Models> NewModelPool(PoolLimits limits, ModelSource source) {
  return std::make_unique<ModelPool>(limits, std::move(source));
}

}  // namespace motley
