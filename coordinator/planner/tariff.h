// What it costs a team to be a stage, in constant time for any layers.

#ifndef MOTLEY_COORDINATOR_PLANNER_TARIFF_H_
#define MOTLEY_COORDINATOR_PLANNER_TARIFF_H_

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "coordinator/planner/cost_model.h"
#include "coordinator/planner/layout.h"
#include "coordinator/planner/lineups.h"
#include "coordinator/planner/survey.h"

namespace motley {

// How much the CPUs may hold: what fits in RAM, also in swap, or anything.
enum class Ram : uint8_t { kWithin, kSwap, kUnlimited };

// What all the stages of a plan share. The pointers outlive it.
struct Setting {
  // The machine whose memory several workers may have to share.
  const Offer& home() const;
  // What the stages may take of that memory.
  int64_t RamOf(const Offer& offer) const;
  // Whether the card is on the hosts' machine, and they lend.
  bool MayBorrow(const Device& device) const;
  int64_t RoomOn(const Device& card) const;
  // Of each of the prompts' steps, and how many of those there are.
  int rows() const;
  double steps() const;

  const ModelSpec* model = nullptr;
  Survey* survey = nullptr;
  Offers offers;
  const ExpertHosts* hosts = nullptr;
  const PlanOptions* options = nullptr;
  const Device* encoder = nullptr;
  Ram ram = Ram::kWithin;
  bool lends = true;  // Whether cards may pin the hosts' experts.
  int requests = 1;   // At once.
  internal::Capacity capacity;
};

// Upper bounds of what budget.h counts for a seat beside its layers. They hold
// for any range and any share, which is what lets a range be priced by sums.
class Overheads {
 public:
  explicit Overheads(const Setting& setting);

  int64_t Of(bool card, bool last, bool grouped) const {
    return bytes_[4 * card + 2 * last + grouped];
  }
  // For a card that borrows from `layers` layers of so many bytes of experts.
  int64_t OfLoan(int layers, double expert_bytes, int experts_at_once) const;
  // For a card that streams for so many stages of other devices.
  int64_t OfGuest(int seats) const { return guest_ + seats * guest_seat_; }
  int experts() const { return experts_; }
  int64_t staging() const { return staging_; }

 private:
  std::array<int64_t, 8> bytes_ = {};
  int experts_ = 0;
  int64_t matrix_ = 0;
  int64_t guest_ = 0;
  int64_t guest_seat_ = 0;
  int64_t staging_ = 0;
};

// `T` is seconds for the search, which asks for millions of quotes, and Time
// for the plan that it has found.
template <typename T>
struct Quote {
  T decode = {};          // Of a step with a row for each request.
  T prefill = {};         // Of one of the prompt's steps.
  int64_t ram_bytes = 0;  // At home.
  bool streams = false;
};

// A running sum over the layers.
class TimeSums {
 public:
  void Append(const Time& time);
  template <typename T = double>
  T Over(Range layers) const;

 private:
  std::vector<Time> times_;
  std::vector<double> seconds_;
};

class Tariff {
 public:
  // If it is not null, `streamer` may stream the hosted experts; it need not be
  // in the team. If it is, it keeps `guest_seats` for other stages. The
  // arguments must outlive the tariff. A `sibling`, which has the same setting
  // and team, saves it most of its sums.
  Tariff(const Setting& setting, const Overheads& overheads, const Team& team,
         const Device* streamer, int guest_seats,
         const Tariff* sibling = nullptr);

  // Whether the hosts would take its experts.
  bool is_served() const { return served_; }
  RateOrigin origin() const { return origin_; }

  // The hosts have the experts of the first `hosted` of `layers`. Empty if a
  // device has no room.
  std::optional<Quote<double>> QuoteFor(Range layers, int hosted) const;
  // Fills in `stage`, for arguments that have got a quote.
  Quote<Time> LayOut(Range layers, int hosted, StageLayout& stage) const;

  // No stage of this team has the layer for less.
  Quote<double> LeastFor(int layer, bool may_host) const;

 private:
  struct Times {
    TimeSums always;    // All but the routed experts.
    TimeSums resident;  // Those, on the team.
    TimeSums cached;    // On the slowest of its cards.
    TimeSums hosted;    // On the hosts.
    Time exchange;      // With the hosts, in one layer.
    Time handover;      // Of the step, in one direction.
  };
  struct Member {
    const Device* device = nullptr;
    Pace pace;
    int64_t room_bytes = 0;
    bool at_home = false;
    bool borrows = false;
    std::vector<int64_t> resident_bytes;
    std::vector<int64_t> hosted_bytes;
  };
  struct Cached {
    double hit_rate = 0;
    double part = 0;  // Of the hosted experts.
  };

  void SumBytes(const ModelPart& part, Member& member) const;
  Times SumTimes(const StepShape& shape) const;
  void SumExperts();
  template <typename T>
  std::optional<Quote<T>> Price(Range layers, int hosted,
                                StageLayout* stage) const;
  // Each takes what it needs from the members' `spare` bytes. The first returns
  // whether the experts stream, where they would take `unstreamed_seconds`.
  bool Stream(Range hosted, double unstreamed_seconds,
              absl::Span<int64_t> spare, StageLayout* stage) const;
  Cached Cache(Range hosted, bool streams, absl::Span<int64_t> spare,
               StageLayout* stage) const;

  const Setting& setting_;
  const Overheads& overheads_;
  const Team& team_;
  const Device* const streamer_;
  const bool must_stream_;
  const bool served_;
  RateOrigin origin_ = RateOrigin::kMeasured;
  std::vector<Member> members_;
  int own_streamer_ = -1;  // Among the members.
  std::shared_ptr<const Times> decode_;
  std::shared_ptr<const Times> prefill_;
  Time head_;
  // Running sums over the layers, from 0.
  std::vector<double> expert_bytes_;
  std::vector<int64_t> hosts_bytes_;
  std::vector<int64_t> place_bytes_;  // Of one expert in a cache.
  TimeSums streamed_;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_PLANNER_TARIFF_H_
