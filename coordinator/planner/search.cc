// For one order of teams, a plan is a path through the layers, and its time is
// the sum of its stages' times. Dynamic programming finds the shortest path.
//
// But where stages overlap, the slowest of them sets the pace of a prompt, and
// a maximum is no sum. So the paths are held to a cap on their slowest stage,
// and the cap is bisected until no range of it can beat the best plan so far.

#include "coordinator/planner/search.h"

#include <algorithm>
#include <array>
#include <list>
#include <map>
#include <tuple>
#include <utility>

#include "absl/algorithm/container.h"
#include "coordinator/planner/cores.h"
#include "coordinator/planner/forecast.h"

namespace motley {
namespace {

constexpr int kUsualStepRows = 512;
constexpr int kMaxStepRows = 8192;

constexpr int kUnusedTeamBreach = 100000;
constexpr int kSpilledLayerBreach = 100;
constexpr int kUnaskedHostBreach = 10;
constexpr int kUnstreamedBreach = 1;

// Another card has to follow the residual stream, so it is considered only if
// its link is so much faster than that of the stage's own.
constexpr double kGuestLinkFactor = 2;
// Pinned memory cannot be paged out, so it leaves the system an eighth.
constexpr int kUnpinnedPart = 8;
// Of otherwise equal plans, the one with the most even stages wins.
constexpr double kUnevenSeconds = 1e-9;
// Once RAM is short, needing less of it matters more than any speed.
constexpr double kSecondsPerCrowdingByte = 1e-5;
constexpr double kNoCap = std::numeric_limits<double>::max();
constexpr double kNever = std::numeric_limits<double>::infinity();

// An offer to take the layers from some layer up to `end`.
struct Bid {
  int end = 0;
  int hosted = 0;
  bool hosting = false;  // Whether the next stage may have hosted layers.
  bool seats_guest = false;
  int breaches = 0;
  double seconds = 0;       // Weighted, and without the prompt.
  double step_seconds = 0;  // Of one step of the prompt.
  int64_t ram_bytes = 0;
};

// A team's bids, which are worked out when they are first needed.
class Bidder {
 public:
  Bidder(const Question& question, const Setting& setting,
         const Overheads& overheads, const Solution::Stage& role,
         const Bidder* sibling)
      : question_(question),
        setting_(setting),
        workload_(WorkloadOf(*setting.options)),
        role_(role),
        tariff_(setting, overheads, *role.team, role.streamer, role.guest_seats,
                sibling == nullptr ? nullptr : &sibling->tariff_),
        sheets_(4 * static_cast<size_t>(setting.model->layers())) {}

  const Solution::Stage& role() const { return role_; }

  // What the layers add to a path at least, with the prompt's steps weighted
  // so.
  double LeastFor(Range layers, bool hosting, double step_weight) {
    std::vector<std::pair<double, double>>& sums = least_[hosting];
    if (sums.empty()) sums.emplace_back();
    while (std::ssize(sums) <= layers.end) {
      const Quote<double> quote =
          tariff_.LeastFor(static_cast<int>(sums.size()) - 1, hosting);
      sums.emplace_back(sums.back().first + DecodeSeconds(quote),
                        sums.back().second + quote.prefill);
    }
    const auto& before = sums[layers.begin];
    const auto& after = sums[layers.end];
    return after.first - before.first +
           step_weight * (after.second - before.second);
  }

  // At least those that end within `layers`, the earliest ends first. With
  // `last`, only those that end the model. A later call may move them.
  const std::vector<Bid>& BidsFor(Range layers, bool hosting, bool last) {
    const int begin = layers.begin;
    const Team& team = *role_.team;
    Sheet& sheet = sheets_[4 * begin + 2 * hosting + last];
    if (sheet.next_end == 0) {
      sheet.next_end = std::max(begin + std::max(team.least, 1),
                                last ? setting_.model->layers() : 0);
      sheet.hosted_end = std::max(begin, question_.least_hosted);
    }
    while (!sheet.full && sheet.next_end <= layers.end &&
           sheet.next_end - begin <= team.most) {
      const Range own = {begin, sheet.next_end++};
      const size_t before = sheet.bids.size();
      if (hosting) {
        AddHosting(own, sheet.hosted_end, sheet.bids);
      } else if (const std::optional<Bid> bid = BidFor(own, begin)) {
        sheet.bids.push_back(*bid);
      }
      sheet.full = sheet.bids.size() == before;
    }
    return sheet.bids;
  }

 private:
  // The bids from one layer on, as far as they are known.
  struct Sheet {
    std::vector<Bid> bids;
    int next_end = 0;
    int hosted_end = 0;
    bool full = false;  // The team has no room for more layers.
  };

  double DecodeSeconds(const Quote<double>& quote) const {
    return workload_.decode_weight * kNewTokens * quote.decode;
  }

  std::optional<Bid> BidFor(Range layers, int hosted_end) const {
    const Team& team = *role_.team;
    const PlanOptions& options = *setting_.options;
    const int hosted = tariff_.is_served() ? hosted_end - layers.begin : 0;
    // A long step gains a CPU little, and holds up other requests for long.
    if (layers.size() == setting_.model->layers() && !options.step_tokens &&
        setting_.capacity.step_rows() > kUsualStepRows && !team.has_card() &&
        hosted == 0) {
      return std::nullopt;
    }
    const std::optional<Quote<double>> quote = tariff_.QuoteFor(layers, hosted);
    if (!quote) return std::nullopt;
    Bid bid = {.end = layers.end,
               .hosted = hosted,
               .hosting = hosted_end == layers.end,
               .seats_guest = quote->streams && !team.Has(*role_.streamer),
               .seconds = DecodeSeconds(*quote) +
                          kUnevenSeconds * layers.size() * layers.size(),
               .step_seconds = quote->prefill,
               .ram_bytes = quote->ram_bytes};
    if (team.wish == Team::Wish::kFewest) {
      bid.breaches = kSpilledLayerBreach * (layers.size() - team.least);
    }
    if (hosted > 0 && question_.shuns_hosts) bid.breaches += kUnaskedHostBreach;
    if (hosted > 0 && !quote->streams && options.asks_to_stream()) {
      bid.breaches += kUnstreamedBreach;
    }
    if (setting_.ram != Ram::kWithin) {
      bid.seconds +=
          kSecondsPerCrowdingByte * static_cast<double>(bid.ram_bytes);
    }
    return bid;
  }

  // The hosted layers may go on past the stage, or end within it. There they
  // cannot end before `fewest`, which this raises for longer stages.
  void AddHosting(Range layers, int& fewest, std::vector<Bid>& bids) const {
    std::optional<Bid> bid;
    if (layers.end <= question_.most_hosted) bid = BidFor(layers, layers.end);
    if (bid) bids.push_back(*bid);
    const int last = std::min(layers.end - 1, question_.most_hosted);
    while (fewest <= last && !(bid = BidFor(layers, fewest))) ++fewest;
    if (fewest > last) return;
    bids.push_back(*bid);
    if (!tariff_.is_served()) return;

    // Each further layer makes room for the cache, with diminishing returns.
    const double step_weight = workload_.prefill_weight * setting_.steps();
    const auto score = [&](const Bid& b) {
      return Score{b.breaches, b.seconds + step_weight * b.step_seconds};
    };
    for (int more = 1; fewest + more <= last; more += std::max(more / 2, 1)) {
      bid = BidFor(layers, fewest + more);
      if (bid && score(*bid) < score(bids.back())) {
        bids.push_back(*bid);
      } else if (more > 1) {
        break;
      }
    }
  }

  const Question& question_;
  const Setting& setting_;
  const Workload workload_;
  const Solution::Stage role_;
  const Tariff tariff_;
  std::vector<Sheet> sheets_;
  std::array<std::vector<std::pair<double, double>>, 2> least_;
};

// The best way that is known to have given out the layers up to some layer.
struct Label {
  Score score = kNoBound;
  double slowest_seconds = 0;
  int64_t ram_bytes = 0;
  int guest_seats = 0;
  const Bid* bid = nullptr;  // Null if the team was left out.
  int from = 0;              // The place of the label before it.
};

// The search within one setting.
class Auction {
 public:
  Auction(const Question& question, Setting setting, Score& bound,
          std::optional<Solution>& best)
      : question_(question),
        setting_(std::move(setting)),
        overheads_(setting_),
        layers_(setting_.model->layers()),
        bound_(bound),
        best_(best) {}

  const Setting& setting() const { return setting_; }
  bool met_ram_limit() const { return met_ram_limit_; }

  void RunResident() { Run(/*hosting=*/false, nullptr); }

  void RunHosted() {
    Run(/*hosting=*/true, nullptr);
    const std::vector<const Device*>& cards = question_.streamers;
    for (auto card = cards.begin(); card != cards.end(); ++card) {
      const auto is_twin = [&](const Device* other) {
        return AreTwins(**card, *other);
      };
      if (setting_.lends && std::none_of(card + 1, cards.end(), is_twin)) {
        Run(/*hosting=*/true, *card);
      }
    }
  }

 private:
  // The card that streams for the team while `guest`, if any, offers to.
  const Device* StreamerOf(const Team& team, const Device* guest) const {
    const Device* own = nullptr;
    for (const Device* card : question_.streamers) {
      if (!team.Has(*card) || !setting_.MayBorrow(*card)) continue;
      if (own == nullptr ||
          card->link_bytes_per_second > own->link_bytes_per_second) {
        own = card;
      }
    }
    if (guest == nullptr || !setting_.MayBorrow(*guest) ||
        !(team.has_card() || setting_.hosts->serve_cpus)) {
      return own;
    }
    const bool outdoes = own == nullptr || team.Has(*guest) ||
                         guest->link_bytes_per_second >=
                             kGuestLinkFactor * own->link_bytes_per_second;
    return outdoes ? guest : own;
  }

  // A guest streams for other teams, and gets layers of its own only where the
  // flags demand it.
  void Run(bool hosting, const Device* guest) {
    const std::vector<Team>& teams = question_.lineups->teams;
    const auto is_visited = [&](const Team& team) {
      return guest != nullptr && !team.Has(*guest) &&
             StreamerOf(team, guest) == guest;
    };
    hosting_ = hosting;
    for (const std::vector<int>& order : question_.lineups->orders) {
      const auto visits = static_cast<int>(
          absl::c_count_if(order, [&](int t) { return is_visited(teams[t]); }));
      if (guest != nullptr && visits == 0) continue;
      most_guest_seats_ = guest == nullptr ? 0 : SeatsOn(*guest, visits);
      std::vector<const Team*> lineup;
      bidders_.clear();
      for (const int t : order) {
        const Team& team = teams[t];
        const bool has_guest = guest != nullptr && team.Has(*guest);
        if (has_guest && team.is_optional()) continue;
        lineup.push_back(&team);
        const Device* streamer = StreamerOf(team, guest);
        if (most_guest_seats_ == 0 && is_visited(team)) streamer = nullptr;
        bidders_.push_back(
            &BidderFor({.team = &team,
                        .streamer = streamer,
                        .guest_seats = has_guest ? most_guest_seats_ : 0}));
      }
      Weigh(/*overlap=*/!hosting && !TakeTurns(lineup));
      Explore(0, kNoCap, {});
    }
  }

  int SeatsOn(const Device& guest, int wanted) const {
    while (wanted > 0 && overheads_.OfGuest(wanted) > setting_.RoomOn(guest)) {
      --wanted;
    }
    return wanted;
  }

  Bidder& BidderFor(const Solution::Stage& role) {
    const Bidder*& sibling = first_bidders_[role.team];
    Bidder& bidder =
        all_bidders_
            .try_emplace({role.team, role.streamer, role.guest_seats},
                         question_, setting_, overheads_, role, sibling)
            .first->second;
    if (sibling == nullptr) sibling = &bidder;
    return bidder;
  }

  void Weigh(bool overlap) {
    const double weight = WorkloadOf(*setting_.options).prefill_weight;
    const double steps = setting_.steps();
    step_weight_ = weight * (overlap ? 1 : steps);
    slowest_weight_ = weight * (overlap ? steps - 1 : 0);
    BoundRests();
    const Offer& home = setting_.home();
    ram_bytes_ = setting_.RamOf(home);
    if (hosting_ && setting_.lends) {
      ram_bytes_ -= home.machine.memory_bytes / kUnpinnedPart;
    }
  }

  // What the teams from each turn on need for the layers from each layer on,
  // if they all had room for them.
  void BoundRests() {
    const size_t turns = bidders_.size();
    rest_seconds_.assign(PlaceOf(turns + 1, 0, false), kNever);
    for (int mode = 0; mode <= static_cast<int>(hosting_); ++mode) {
      const bool hosting = mode == 1;
      std::vector<double> least(layers_, kNever);
      rest_seconds_[PlaceOf(turns, layers_, hosting)] = 0;
      for (size_t turn = turns; turn-- > 0;) {
        double rest = rest_seconds_[PlaceOf(turn, layers_, hosting)] = 0;
        for (int l = layers_ - 1; l >= 0; --l) {
          least[l] = std::min(least[l], bidders_[turn]->LeastFor(
                                            {l, l + 1}, hosting, step_weight_));
          rest_seconds_[PlaceOf(turn, l, hosting)] = rest += least[l];
        }
      }
    }
  }

  // Among the paths whose slowest stage takes from `low` up to `high`, and
  // whose sum is known to be no less than `least`.
  void Explore(double low, double high, Score least) {
    const auto with_pace = [&](Score sum, double slowest) {
      return Score{sum.breaches, sum.seconds + slowest_weight_ * slowest};
    };
    if (low >= high || with_pace(least, low) >= bound_) return;
    const Label* path = ShortestPath(high, slowest_weight_ * low);
    if (path == nullptr) return;
    const Score sum = path->score;
    high = path->slowest_seconds;
    if (with_pace(sum, high) < bound_) Keep(path, with_pace(sum, high));
    if (slowest_weight_ == 0) return;
    if (sum.breaches == bound_.breaches) {
      // Rounding must not bring the same path back.
      high = std::min(high * (1 - 1e-9),
                      (bound_.seconds - sum.seconds) / slowest_weight_);
    }
    if (low >= high) return;
    const double middle = (low + high) / 2;
    Explore(low, middle, sum);
    Explore(middle, high, sum);
  }

  // Labels are placed by the teams that have had their turn, the layers that
  // are given out, and whether the hosted ones may go on.
  int PlaceOf(size_t turn, int layer, bool hosting) const {
    return (static_cast<int>(turn) * (layers_ + 1) + layer) * 2 + hosting;
  }

  int LayerAt(int place) const { return place / 2 % (layers_ + 1); }

  // Null if no path with stages faster than `cap`, and `extra_seconds` on top,
  // is within the bound. It is valid until the next call.
  const Label* ShortestPath(double cap, double extra_seconds) {
    const Score bound = {bound_.breaches, bound_.seconds - extra_seconds};
    const int start = PlaceOf(0, 0, hosting_);
    if (Score{0, rest_seconds_[start]} >= bound) return nullptr;
    const size_t turns = bidders_.size();
    labels_.assign(PlaceOf(turns + 1, 0, false), Label());
    labels_[start].score = {};
    for (size_t turn = 0; turn < turns; ++turn) {
      LeaveOut(turn);
      for (int from = PlaceOf(turn, 0, false);
           from < PlaceOf(turn, layers_, false); ++from) {
        Score least = labels_[from].score;
        least.seconds += rest_seconds_[from];
        if (least < bound) Extend(turn, from, cap, bound);
      }
    }
    const Label* path = &labels_[PlaceOf(turns, layers_, false)];
    if (path[1].score < path->score) ++path;
    return path->score < bound ? path : nullptr;
  }

  void LeaveOut(size_t turn) {
    const Team& team = *bidders_[turn]->role().team;
    if (team.least > 0) return;
    const int count = PlaceOf(1, 0, false);
    for (int from = PlaceOf(turn, 0, false), i = 0; i < count; ++i, ++from) {
      if (labels_[from].score == kNoBound) continue;
      Label& to = labels_[from + count] = labels_[from];
      to.bid = nullptr;
      to.from = from;
      if (team.wish == Team::Wish::kSome) {
        to.score.breaches += kUnusedTeamBreach;
      }
    }
  }

  // The longest stage after which the path could still be within the bound.
  Range ReachOf(size_t turn, int from, Score bound) {
    const bool hosting = from % 2 == 1;
    Range layers = {LayerAt(from), layers_};
    for (; layers.size() > 0; --layers.end) {
      Score least = labels_[from].score;
      least.seconds += bidders_[turn]->LeastFor(layers, hosting, step_weight_) +
                       rest_seconds_[PlaceOf(turn + 1, layers.end, hosting)];
      if (least < bound) break;
    }
    return layers;
  }

  void Extend(size_t turn, int from, double cap, Score bound) {
    const Label& label = labels_[from];
    const Range reach = ReachOf(turn, from, bound);
    for (const Bid& bid : bidders_[turn]->BidsFor(
             reach, from % 2 == 1, turn + 1 == bidders_.size())) {
      if (bid.end > reach.end || bid.step_seconds >= cap) break;
      const Score score = {
          label.score.breaches + bid.breaches,
          label.score.seconds + bid.seconds + step_weight_ * bid.step_seconds};
      Label& to = labels_[PlaceOf(turn + 1, bid.end, bid.hosting)];
      if (score >= to.score) continue;
      const Label next = {score,
                          std::max(label.slowest_seconds, bid.step_seconds),
                          label.ram_bytes + bid.ram_bytes,
                          label.guest_seats + bid.seats_guest,
                          &bid,
                          from};
      met_ram_limit_ |= next.ram_bytes > ram_bytes_;
      if (next.ram_bytes <= ram_bytes_ &&
          next.guest_seats <= most_guest_seats_) {
        to = next;
      }
    }
  }

  void Keep(const Label* label, Score score) {
    bound_ = score;
    best_ = Solution{score, setting_};
    for (size_t turn = bidders_.size(); turn-- > 0;
         label = &labels_[label->from]) {
      if (label->bid == nullptr) continue;
      Solution::Stage stage = bidders_[turn]->role();
      stage.layers = {LayerAt(label->from), label->bid->end};
      stage.hosted = label->bid->hosted;
      best_->stages.insert(best_->stages.begin(), stage);
    }
  }

  const Question& question_;
  const Setting setting_;
  const Overheads overheads_;
  const int layers_;
  Score& bound_;
  std::optional<Solution>& best_;
  std::map<std::tuple<const Team*, const Device*, int>, Bidder> all_bidders_;
  std::map<const Team*, const Bidder*> first_bidders_;
  bool met_ram_limit_ = false;

  // Of the order that is being explored.
  std::vector<Bidder*> bidders_;
  bool hosting_ = false;
  double step_weight_ = 0;
  double slowest_weight_ = 0;
  int64_t ram_bytes_ = 0;
  int most_guest_seats_ = 0;
  std::vector<double> rest_seconds_;  // At least, after each label.
  std::vector<Label> labels_;
};

std::vector<int> StepsToTry(const Question& question) {
  const PlanOptions& options = *question.setting.options;
  const int most = std::min(options.batch_tokens, kMaxStepRows);
  if (options.step_tokens) return {std::min(*options.step_tokens, most)};
  const bool cards =
      std::ranges::any_of(question.lineups->teams, &Team::has_card);
  const int context = question.setting.capacity.pages() * kPageTokens;
  std::vector<int> steps;
  for (const int rows : {kUsualStepRows, 2048, 1024, 256, kShortestStepRows}) {
    if (rows > kUsualStepRows && (!cards || rows > context)) continue;
    if (absl::c_linear_search(steps, std::min(rows, most))) continue;
    steps.push_back(std::min(rows, most));
  }
  return steps;
}

}  // namespace

int Solution::hosted_layers() const {
  int end = 0;
  for (const Stage& stage : stages) {
    if (stage.hosted > 0) end = stage.layers.begin + stage.hosted;
  }
  return end;
}

bool TakeTurns(absl::Span<const Team* const> teams) {
  std::map<const Offer*, std::vector<int>> threads;
  for (const Team* team : teams) {
    const Device& leader = *team->devices.front();
    if (leader.is_card()) continue;
    threads[leader.offer].push_back(
        ThreadsOf(team->devices, team->weights).front());
  }
  return absl::c_any_of(threads, [](const auto& machine) {
    const auto& [offer, counts] = machine;
    return counts.size() > 1 &&
           absl::c_accumulate(counts, 0) > offer->machine.cores;
  });
}

std::optional<Solution> Search(const Question& question, Score bound) {
  std::optional<Solution> best;
  Setting setting = question.setting;
  const PlanOptions& options = *setting.options;
  setting.lends = setting.ram == Ram::kWithin && options.kernels != "reference";
  std::list<Auction> auctions;
  for (const int rows : StepsToTry(question)) {
    setting.capacity.set_step_rows(rows);
    setting.capacity.set_logit_rows(std::min(options.logit_rows, rows));
    auctions.emplace_back(question, setting, bound, best);
  }
  // Plans without hosts are the quicker to find, and then bound the others.
  if (question.least_hosted == 0) {
    for (Auction& auction : auctions) auction.RunResident();
  }
  if (question.most_hosted == 0) return best;
  for (Auction& auction : auctions) {
    auction.RunHosted();
    if (!setting.lends || !auction.met_ram_limit()) continue;
    // The experts may yet fit if they are not pinned.
    Setting unpinned = auction.setting();
    unpinned.lends = false;
    Auction(question, unpinned, bound, best).RunHosted();
  }
  return best;
}

}  // namespace motley
