#include "coordinator/planner/tariff.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>
#include <variant>

#include "absl/container/inlined_vector.h"
#include "base/units.h"
#include "coordinator/planner/budget.h"
#include "coordinator/planner/cores.h"
#include "coordinator/planner/forecast.h"
#include "kernels/card_memory.h"
#include "kernels/ferry.h"

namespace motley {
namespace {

// For the rounding of a layer's allocations.
constexpr int64_t kSlackBytes = 4 * CardBlockBytes(1);
// What CUDA takes beside a budget, by estimate: a cuBLAS handle and graphs for
// a further seat, and 8 bytes of page table for each 4 KiB that is pinned.
constexpr int64_t kSeatBytes = 16 * kMiB;
constexpr double kPinnedBytesPerByte = 512;
// Experts stream in so many parts a tensor. With more, sorting the routes for
// each outweighs the gain; fewer make fewer launches, where there is room.
constexpr int kMostParts = 16;
constexpr int kFewestParts = 4;

template <typename T>
T Over(const std::vector<T>& sums, Range layers) {
  return sums[layers.end] - sums[layers.begin];
}

template <typename T>
void Append(const T& value, std::vector<T>& sums) {
  if (sums.empty()) sums.emplace_back();
  sums.push_back(sums.back() + value);
}

template <typename T>
T As(const Time& time) {
  if constexpr (std::is_same_v<T, Time>) {
    return time;
  } else {
    return time.total();
  }
}

double SecondsOf(const Time& time) { return time.total(); }
double SecondsOf(double seconds) { return seconds; }
double Longer(double a, double b) { return std::max(a, b); }

const MoeSpec& MoeOf(const BlockSpec& block) {
  return std::get<MoeSpec>(block.feed_forward);
}

Pace PaceOfSlowestHost(const ExpertHosts& hosts, const Team& team) {
  Pace slowest;
  for (int h = 0; h < std::ssize(hosts.devices); ++h) {
    const Device& host = hosts.devices[h];
    const auto sharers = std::ranges::count_if(hosts.devices, [&](auto& other) {
      return other.machine == host.machine && other.nodes == host.nodes;
    });
    const Pace pace = CpuPace(
        host, HostThreads(hosts, h, CardsOn(host.machine, team.devices)),
        1.0 / static_cast<double>(sharers));
    if (h == 0 || pace.bytes < slowest.bytes) slowest = pace;
  }
  return slowest;
}

// The largest part of an expert that a host gets, as blocks allow.
double HostsPart(const BlockSpec& block, int hosts) {
  const WeightSource& down = MoeOf(block).routed.down;
  const int blocks = down.cols / InfoOf(down.type).block_weights;
  return static_cast<double>(DivideRoundingUp(blocks, hosts)) / blocks;
}

}  // namespace

void TimeSums::Append(const Time& time) {
  motley::Append(time, times_);
  motley::Append(time.total(), seconds_);
}

template <typename T>
T TimeSums::Over(Range layers) const {
  if constexpr (std::is_same_v<T, Time>) {
    return motley::Over(times_, layers);
  } else {
    return motley::Over(seconds_, layers);
  }
}

const Offer& Setting::home() const {
  return hosts->devices.empty() ? offers.front() : *hosts->devices[0].offer;
}

int64_t Setting::RamOf(const Offer& offer) const {
  if (ram == Ram::kUnlimited) return std::numeric_limits<int64_t>::max() / 2;
  int64_t bytes = offer.machine.memory_bytes;
  if (ram == Ram::kSwap) bytes += offer.machine.swap_bytes;
  for (const LayerPart& layer : survey->whole().layers) {
    bytes -= layer.resident.state_bytes * capacity.checkpoints();
  }
  if (encoder != nullptr && encoder->offer == &offer) {
    const internal::Budget own = EncoderBudget(*model->encoder, false);
    bytes -= own.staging_bytes() + (encoder->is_card() ? 0 : DeviceBytes(own));
  }
  return bytes;
}

bool Setting::MayBorrow(const Device& device) const {
  return lends && device.is_card() &&
         std::ranges::all_of(hosts->devices, [&](const Device& host) {
           return host.machine == device.machine;
         });
}

int64_t Setting::RoomOn(const Device& card) const {
  const bool encodes = encoder != nullptr && encoder->card == card.card;
  return CardRoom(*card.card) -
         (encodes ? DeviceBytes(EncoderBudget(*model->encoder, true)) : 0);
}

int Setting::rows() const {
  return std::min(capacity.step_rows(), requests * kPromptTokens);
}

double Setting::steps() const {
  return 1.0 * requests * kPromptTokens / rows();
}

Overheads::Overheads(const Setting& setting)
    : experts_(setting.model->experts()) {
  const ModelSpec& model = *setting.model;
  const internal::Budget empty = CardBudget(model, {}, setting.capacity);
  staging_ = empty.staging_bytes();
  for (int i = 0; i < std::ssize(bytes_); ++i) {
    const bool card = (i & 4) != 0;
    const Range layers = {0, model.layers() - ((i & 2) != 0 ? 0 : 1)};
    const Role role = {.grouped = (i & 1) != 0, .splits_head = true};
    bytes_[i] =
        (card ? CardBudget : CpuBudget)(model, layers, setting.capacity, role)
            .scratch_bytes() +
        (card ? empty.cache_bytes() : 0);
  }
  const auto hosts = static_cast<int>(setting.hosts->devices.size());
  if (hosts == 0) return;
  double expert_bytes = 0;
  for (int l = 0; l < model.layers(); ++l) {
    const BlockSpec& block = model.blocks[l];
    matrix_ = std::max(matrix_, LargestMatrixBytes(block, hosts));
    expert_bytes += setting.survey->whole().layers[l].routed.bytes;
    const WeightSource& router = MoeOf(block).router;
    guest_ += CardMatrixBytes(router.type, router.rows(), router.cols) +
              int64_t{sizeof(float)} * model.width() + kSlackBytes;
  }
  guest_ += static_cast<int64_t>(expert_bytes / kPinnedBytesPerByte);
  guest_seat_ = Of(true, true, true) + kSeatBytes +
                OfLoan(0, 0, DivideRoundingUp(experts_, kMostParts));
}

int64_t Overheads::OfLoan(int layers, double expert_bytes,
                          int experts_at_once) const {
  const int64_t tables = 2 * int64_t{sizeof(int32_t)} * experts_ + kSlackBytes;
  return (Ferry::kDocks + 1) * CardBlockBytes(experts_at_once * matrix_) +
         (layers + 1) * tables +
         static_cast<int64_t>(expert_bytes / kPinnedBytesPerByte);
}

Tariff::Tariff(const Setting& setting, const Overheads& overheads,
               const Team& team, const Device* streamer, int guest_seats,
               const Tariff* sibling)
    : setting_(setting),
      overheads_(overheads),
      team_(team),
      streamer_(streamer),
      must_stream_(setting.options->asks_to_stream()),
      served_(!setting.hosts->devices.empty() &&
              (setting.hosts->serve_cpus || team.has_card())) {
  const std::vector<ModelPart>& parts = setting.survey->PartsOf(team.weights);
  const std::vector<int> threads = ThreadsOf(team.devices, team.weights);
  const StepShape decoding = {setting.requests, setting.requests,
                              kPromptTokens + kNewTokens / 2};
  for (int m = 0; m < std::ssize(parts); ++m) {
    const Device& device = *team.devices[m];
    Member& member = members_.emplace_back();
    member.device = &device;
    member.at_home = device.offer == &setting.home();
    member.borrows = setting.MayBorrow(device);
    if (device.is_card()) {
      member.pace = CardPace(device);
      member.room_bytes = setting.RoomOn(device);
    } else {
      member.pace = CpuPace(device, threads[m],
                            device.nodes.size() > 0
                                ? 1
                                : PartOfCores(team.devices, team.weights, m));
      // At home the search adds up what the workers take.
      member.room_bytes =
          setting.RamOf(*device.offer) / (member.at_home ? 1 : device.sharers);
    }
    if (streamer != nullptr && streamer->card == device.card) {
      own_streamer_ = m;
      if (guest_seats > 0) member.room_bytes -= overheads.OfGuest(guest_seats);
    }
    origin_ = std::min(origin_, member.pace.origin);
    SumBytes(parts[m], member);
    head_ = Longer(head_, TimeOf(parts[m].head, member.pace, decoding));
  }
  if (sibling != nullptr) {
    decode_ = sibling->decode_;
    prefill_ = sibling->prefill_;
  } else {
    decode_ = std::make_shared<Times>(SumTimes(decoding));
    prefill_ = std::make_shared<Times>(
        SumTimes({1, setting.rows(), kPromptTokens / 2}));
  }
  if (served_) SumExperts();
}

void Tariff::SumBytes(const ModelPart& part, Member& member) const {
  const internal::Capacity& capacity = setting_.capacity;
  const auto bytes = [&](const Footprint& layer) {
    return CacheBytes(layer, capacity) +
           (member.device->is_card() ? layer.card_weight_bytes + kSlackBytes
                                     : layer.weight_bytes);
  };
  for (const LayerPart& layer : part.layers) {
    Append(bytes(layer.resident), member.resident_bytes);
    Append(bytes(layer.hosted), member.hosted_bytes);
  }
}

Tariff::Times Tariff::SumTimes(const StepShape& shape) const {
  const ModelSpec& model = *setting_.model;
  const std::vector<ModelPart>& parts = setting_.survey->PartsOf(team_.weights);
  const auto size = static_cast<int>(members_.size());
  const double stream_bytes = 1.0 * sizeof(float) * shape.rows * model.width();
  // Twice a layer, a member posts its part and reads the others'.
  const Time sums =
      size > 1 ? LinkAmong(team_.devices).TimeOf(2, 2 * size * stream_bytes)
               : Time();
  Times times;
  const Device coordinator = {.offer = setting_.offers.data()};
  for (const Member& member : members_) {
    const Device* ends[] = {member.device, &coordinator};
    times.handover = Longer(
        times.handover,
        member.device->machine > 0
            ? LinkAmong(ends).TimeOf(1, stream_bytes)
            : Time(Cause::kLinks, stream_bytes / member.pace.link_bytes) +
                  Time(Cause::kLaunches, member.pace.step_seconds / 2));
  }
  for (int l = 0; l < model.layers(); ++l) {
    const auto slowest = [&](Effort LayerPart::* effort) {
      Time time;
      for (int m = 0; m < size; ++m) {
        time = Longer(
            time, TimeOf(parts[m].layers[l].*effort, members_[m].pace, shape));
      }
      return time;
    };
    times.always.Append(slowest(&LayerPart::mixer) +
                        slowest(&LayerPart::dense) + sums);
    times.resident.Append(slowest(&LayerPart::routed));
  }
  if (!served_) return times;

  const ExpertHosts& hosts = *setting_.hosts;
  const auto count = static_cast<int>(hosts.devices.size());
  const Pace host = PaceOfSlowestHost(hosts, team_);
  const ModelPart& whole = setting_.survey->whole();
  for (int l = 0; l < model.layers(); ++l) {
    const Effort& routed = whole.layers[l].routed;
    Time cached;
    for (const Member& member : members_) {
      if (!member.borrows) continue;
      cached = Longer(cached, TimeOf(routed, member.pace, shape));
    }
    times.cached.Append(cached);
    times.hosted.Append({Cause::kHosts, TimeOf(routed, host, shape).total() *
                                            HostsPart(model.blocks[l], count)});
  }
  std::vector<const Device*> all = team_.devices;
  for (const Device& device : hosts.devices) all.push_back(&device);
  times.exchange =
      LinkAmong(all).TimeOf(2, (2 * size + count) * stream_bytes) - sums;
  return times;
}

void Tariff::SumExperts() {
  const ModelSpec& model = *setting_.model;
  const auto hosts = std::ssize(setting_.hosts->devices);
  const ModelPart& whole = setting_.survey->whole();
  for (int l = 0; l < model.layers(); ++l) {
    const LayerPart& layer = whole.layers[l];
    const MoeSpec& moe = MoeOf(model.blocks[l]);
    Append(layer.routed.bytes, expert_bytes_);
    Append(layer.resident.weight_bytes - layer.hosted.weight_bytes +
               hosts * (moe.router.bytes() +
                        int64_t{sizeof(float)} * model.width()),
           hosts_bytes_);
    int64_t place_bytes = 0;
    for (const WeightSource* w :
         {&moe.routed.gate, &moe.routed.up, &moe.routed.down}) {
      place_bytes += CardMatrixBytes(w->type, w->rows(), w->cols);
    }
    Append(place_bytes, place_bytes_);
  }
  if (streamer_ == nullptr) return;

  // The hosts rest, so only a guest has a part to add to the members'.
  const Pace pace = CardPace(*streamer_);
  const StepShape shape = {1, setting_.rows(), 0};
  const double stream_bytes = 1.0 * sizeof(float) * shape.rows * model.width();
  const int posts = (members_.size() == 1 ? 2 : 0) + (own_streamer_ < 0);
  Time exchange = LinkAmong(team_.devices).TimeOf(2, posts * stream_bytes);
  if (own_streamer_ < 0) {
    exchange += Time(Cause::kLinks, 3 * stream_bytes / pace.link_bytes);
  }
  for (const LayerPart& layer : whole.layers) {
    streamed_.Append(
        Longer(Time(Cause::kLinks, layer.routed.bytes / pace.link_bytes),
               TimeOf(layer.routed, pace, shape)) +
        exchange);
  }
}

bool Tariff::Stream(Range hosted, double unstreamed_seconds,
                    absl::Span<int64_t> spare, StageLayout* stage) const {
  if (streamer_ == nullptr) return false;
  const PlanOptions& options = *setting_.options;
  const int rows = setting_.capacity.step_rows();
  if (rows <= kDecodeRows || options.stream_rows > rows ||
      (!must_stream_ && streamed_.Over(hosted) >= unstreamed_seconds)) {
    return false;
  }
  const int experts = overheads_.experts();
  const double expert_bytes = Over(expert_bytes_, hosted);
  int at_once = DivideRoundingUp(experts, kMostParts);
  if (own_streamer_ >= 0) {
    int64_t& room = spare[own_streamer_];
    const auto bytes = [&](int count) {
      return overheads_.OfLoan(hosted.size(), expert_bytes, count);
    };
    // Most of the room is for the cache.
    const int many = DivideRoundingUp(experts, kFewestParts);
    if (bytes(many) <= room / 16) at_once = many;
    if (bytes(at_once) > room && must_stream_) at_once = 1;
    if (bytes(at_once) > room) return false;
    room -= bytes(at_once);
  }
  if (stage == nullptr) return true;

  // The link takes as long for any number of rows, and the hosts do not.
  const double even_rows =
      std::ceil(setting_.rows() * expert_bytes /
                streamer_->link_bytes_per_second / unstreamed_seconds);
  stage->stream_rows =
      std::max(options.stream_rows.value_or(std::min<double>(even_rows, rows)),
               kDecodeRows + 1);
  stage->loans.push_back(
      {.card = streamer_, .streams = true, .experts_at_once = at_once});
  return true;
}

// The cards divide the layers by their spare memory.
Tariff::Cached Tariff::Cache(Range hosted, bool streams,
                             absl::Span<int64_t> spare,
                             StageLayout* stage) const {
  const int experts = overheads_.experts();
  const int64_t loan_bytes =
      overheads_.OfLoan(hosted.size(), Over(expert_bytes_, hosted), 1);
  const auto has_loan = [&](int m) { return streams && m == own_streamer_; };
  double total = 0;
  for (int m = 0; m < std::ssize(spare); ++m) {
    spare[m] =
        !members_[m].borrows
            ? 0
            : std::clamp<int64_t>(spare[m] - (has_loan(m) ? 0 : loan_bytes), 0,
                                  setting_.options->expert_cache_bytes.value_or(
                                      std::numeric_limits<int64_t>::max()));
    total += static_cast<double>(spare[m]);
  }
  Cached cached;
  double so_far = 0;
  Range own = {hosted.begin, hosted.begin};
  for (int m = 0; m < std::ssize(spare); ++m) {
    if (spare[m] == 0) continue;
    so_far += static_cast<double>(spare[m]);
    own = {own.end, hosted.begin + static_cast<int>(std::lround(
                                       so_far / total * hosted.size()))};
    if (own.size() == 0) continue;
    const auto count = static_cast<int>(
        std::min<int64_t>(spare[m] / Over(place_bytes_, own), experts));
    const double part = static_cast<double>(own.size()) / hosted.size();
    cached.hit_rate += part * setting_.survey->HitRateOf(count);
    cached.part += part * count / experts;
    if (stage == nullptr || count == 0) continue;
    Loan& loan = has_loan(m) ? stage->loans.front()
                             : stage->loans.emplace_back(members_[m].device);
    loan.cached_layers = own;
    loan.cached_experts = count;
  }
  return cached;
}

Quote<double> Tariff::LeastFor(int layer, bool may_host) const {
  const Range own = {layer, layer + 1};
  const auto least = [&](const Times& times, bool may_stream) {
    double routed = times.resident.Over(own);
    if (may_host && served_) {
      // At best the cards and the hosts finish together.
      const double cards = times.cached.Over(own);
      const double hosts = times.hosted.Over(own);
      routed = std::min(routed,
                        (cards > 0 ? cards * hosts / (cards + hosts) : hosts) +
                            times.exchange.total());
      if (may_stream) routed = std::min(routed, streamed_.Over(own));
    }
    return times.always.Over(own) + routed;
  };
  const bool last = own.end == setting_.model->layers();
  return {least(*decode_, false) + (last ? head_.total() : 0),
          least(*prefill_, streamer_ != nullptr)};
}

template <typename T>
std::optional<Quote<T>> Tariff::Price(Range layers, int hosted_layers,
                                      StageLayout* stage) const {
  const Range hosted = {layers.begin, layers.begin + hosted_layers};
  const Range resident = {hosted.end, layers.end};
  const bool last = layers.end == setting_.model->layers();
  const bool grouped = members_.size() > 1 || hosted_layers > 0;
  Quote<T> quote;
  absl::InlinedVector<int64_t, 8> spare;
  for (const Member& member : members_) {
    const bool card = member.device->is_card();
    const int64_t bytes = overheads_.Of(card, last, grouped) +
                          Over(member.hosted_bytes, hosted) +
                          Over(member.resident_bytes, resident);
    if (bytes > member.room_bytes) return std::nullopt;
    spare.push_back(member.room_bytes - bytes);
    if (member.at_home) quote.ram_bytes += card ? overheads_.staging() : bytes;
  }
  if (stage != nullptr) *stage = {layers, team_.devices, team_.weights};
  const auto own_time = [&](const Times& times) {
    return times.always.Over<T>(layers) + times.resident.Over<T>(resident) +
           As<T>(times.handover) * (last ? 1 : 2);
  };
  quote.decode = own_time(*decode_);
  quote.prefill = own_time(*prefill_);
  if (last) quote.decode += As<T>(head_);
  if (hosted_layers == 0) return quote;

  const auto hosted_time = [&](const Times& times, double on_cards) {
    return Longer(times.cached.Over<T>(hosted) * on_cards,
                  times.hosted.Over<T>(hosted) * (1 - on_cards)) +
           As<T>(times.exchange) * hosted_layers;
  };
  // A cache has no time to adapt within a prompt's step.
  auto unstreamed_spare = spare;
  Cached cached =
      Cache(hosted, false, absl::MakeSpan(unstreamed_spare), nullptr);
  const T unstreamed = hosted_time(*prefill_, cached.part);
  quote.streams =
      Stream(hosted, SecondsOf(unstreamed), absl::MakeSpan(spare), stage);
  if (quote.streams || stage != nullptr) {
    cached = Cache(hosted, quote.streams, absl::MakeSpan(spare), stage);
  }
  quote.decode += hosted_time(*decode_, cached.hit_rate);
  quote.prefill += quote.streams ? streamed_.Over<T>(hosted) : unstreamed;

  const std::vector<Device>& hosts = setting_.hosts->devices;
  const int64_t hosts_bytes =
      Over(hosts_bytes_, hosted) +
      std::ssize(hosts) * overheads_.Of(false, last, true);
  quote.ram_bytes +=
      hosts_bytes *
      std::ranges::count(hosts, hosts[0].machine, &Device::machine) /
      std::ssize(hosts);
  if (quote.streams && own_streamer_ < 0) {
    quote.ram_bytes += overheads_.staging();
  }
  return quote;
}

std::optional<Quote<double>> Tariff::QuoteFor(Range layers, int hosted) const {
  return Price<double>(layers, hosted, nullptr);
}

Quote<Time> Tariff::LayOut(Range layers, int hosted, StageLayout& stage) const {
  return Price<Time>(layers, hosted, &stage).value();
}

}  // namespace motley
