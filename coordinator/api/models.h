// How HTTP and gRPC get from a model's name to its Service.

#ifndef MOTLEY_COORDINATOR_API_MODELS_H_
#define MOTLEY_COORDINATOR_API_MODELS_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "coordinator/engine/waiting.h"
#include "model/hub/catalog.h"

namespace motley {

class Service;

// Keeps a model loaded. Its last copy must go before the Models that gave it.
using ModelLease = std::shared_ptr<const Service>;

// What a request says of its model.
struct ModelWish {
  // Empty means the only model, or else the one that was used last.
  std::string name;
  // Unless this is set, a server of one model answers to any name.
  bool exact = false;
  // The request only asks about the model, and does not put off its unloading.
  bool only_looks = false;
  // How long it stays once idle: zero unloads it, and infinity never does.
  std::optional<absl::Duration> keep_alive;
  // The context that the request would like. A model is loaded again to get it.
  std::optional<int> context_tokens;
};

struct LoadedModel {
  ModelLease service;  // Hold it briefly: it does not count as a use.
  absl::Time expires = absl::InfiniteFuture();  // Unless it is used again.
  CatalogEntry entry;
};

// The models that a server offers. Any thread may call.
class Models {
 public:
  virtual ~Models() = default;

  // Loads the model if need be, which may first wait for others to fall idle.
  // A server's only model is given while it loads: requests wait in its queue.
  // NotFound for an unknown name; StoppingError() after Stop().
  virtual absl::StatusOr<ModelLease> Acquire(const ModelWish& wish,
                                             Wanted wanted) = 0;

  // Unloads the model as soon as it is idle, if it is loaded and may go. Fails
  // as Acquire() does, but loads nothing.
  virtual absl::Status Unload(const ModelWish& wish) = 0;

  // Also those whose workers are loading. The one used last comes first.
  virtual std::vector<LoadedModel> Loaded() = 0;

  // All that can be asked for, and the one that `wish` means. Neither loads.
  virtual std::vector<CatalogEntry> Offered() = 0;
  virtual absl::StatusOr<CatalogEntry> Find(const ModelWish& wish) = 0;

  // Whether those are the stores' models, which clients may then manage.
  virtual bool serves_stores() const = 0;

  // OK if requests are being answered, and otherwise Unavailable with why not.
  virtual absl::Status Health() = 0;

  // Stops every Service, and refuses what comes later.
  virtual void Stop() = 0;
  virtual bool stopping() const = 0;
};

// Waits until the workers of `service` have loaded. Fails with what kept them
// from it, with StoppingError() or with Cancelled.
absl::Status AwaitReady(const Service& service, Wanted wanted);

// A server's only model, which stays loaded whatever requests wish.
class OneModel final : public Models {
 public:
  // `service` must outlive this, and gives `entry` its name.
  explicit OneModel(Service& service, CatalogEntry entry = {});

  absl::StatusOr<ModelLease> Acquire(const ModelWish& wish,
                                     Wanted wanted) override;
  absl::Status Unload(const ModelWish& wish) override;
  std::vector<LoadedModel> Loaded() override;
  std::vector<CatalogEntry> Offered() override { return {entry_}; }
  absl::StatusOr<CatalogEntry> Find(const ModelWish& wish) override;
  bool serves_stores() const override { return false; }
  absl::Status Health() override;
  void Stop() override;
  bool stopping() const override;

 private:
  absl::Status CheckName(const ModelWish& wish) const;
  ModelLease Lease() const { return {ModelLease(), &service_}; }

  Service& service_;
  CatalogEntry entry_;
};

// `name` as Ollama's clients expect it: "x" becomes "x:latest".
std::string WithTag(const std::string& name);

// Case does not matter, and "x" is "x:latest".
bool SameModelName(const std::string& a, const std::string& b);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_MODELS_H_
